"""Answer Rasa's requests for responses: python examples/rasa_nlg.py RUN TABLE [PORT]

RUN was trained on TABLE. In Rasa's endpoints.yml, set `nlg: {url: "http://127.0.0.1:5056/nlg"}`.
`utter_inform_eta` is the act `inform_eta`, and `utter_ask_date` is the table's act that asks for the date.
"""

import json
import sys
from collections import defaultdict
from http.server import BaseHTTPRequestHandler, HTTPServer
from typing import Any

from rnnlg_cuda import Generator, InputError
from train.corpora import load_corpus

FALLBACK = "Sorry, I can't put that into words."


def plain(name: str) -> str:
    """As the table's slots are named."""
    return name.replace("_", "").lower()


def server_for(run: str, table: str, port: int = 5056) -> HTTPServer:
    generator, slots_of, questions = Generator.load(run), defaultdict[str, set[str]](set), {}
    for act in (row.act for split in load_corpus(table, seed=1).splits.values() for row in split):
        slots_of[act.type].update(item.slot for item in act.items if item.value != "?")
        if [item.value for item in act.items] == ["?"]:
            questions["ask" + act.items[0].slot] = act.source

    def act_for(request: Any) -> Any:
        name = request["response"].removeprefix("utter_").lower()
        if name not in slots_of and plain(name) in questions:
            return questions[plain(name)]
        # Rasa sends all of the conversation's slots, and null for those that are unset. Null in an act
        # would ask for the slot, so only set slots go in, and only those that this type of act says.
        given = (request["tracker"]["slots"] | request.get("arguments", {})).items()
        said = {slot: v for slot, v in given if v not in (None, "") and plain(slot) in slots_of.get(name, ())}
        return {"act": name, "slots": said}

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self) -> None:
            try:
                act = act_for(json.loads(self.rfile.read(int(self.headers["Content-Length"]))))
            except (ValueError, LookupError, TypeError, AttributeError):
                return self.send_error(400, "expected Rasa's request for a response")
            try:
                (text,) = generator.generate([act])
            except InputError as error:  # the log says what the table lacks, and the user hears nothing wrong
                self.log_error("%s", error)
                text = FALLBACK
            self.send_response(200)
            self.send_header("Content-Type", "application/json")
            self.end_headers()
            self.wfile.write(json.dumps({"text": text}).encode())
            return None

    return HTTPServer(("127.0.0.1", port), Handler)


if __name__ == "__main__":
    server_for(sys.argv[1], sys.argv[2], *map(int, sys.argv[3:])).serve_forever()
