"""`examples/rasa_nlg.py`, over HTTP."""

import json
import threading
from contextlib import closing
from http.client import HTTPConnection

import pytest

from examples.rasa_nlg import FALLBACK, server_for


@pytest.fixture(scope="module")
def post(demo_run):
    with server_for(str(demo_run), "demo", port=0) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()

        def send(body):
            with closing(HTTPConnection(*server.server_address, timeout=120)) as connection:
                connection.request("POST", "/nlg", json.dumps(body), {"Content-Type": "application/json"})
                answer = connection.getresponse()
                return json.load(answer)["text"] if answer.status == 200 else answer.status

        yield send
        server.shutdown()


def request(response, arguments=None, **slots):
    unset = dict.fromkeys(["name", "food", "area", "kids_allowed", "requested_slot"])
    tracker = {"sender_id": "a", "slots": unset | slots, "latest_message": {"text": "Hi"}, "events": []}
    return {
        "response": response,
        "arguments": arguments or {},
        "tracker": tracker,
        "channel": {"name": "rest"},
    }


@pytest.fixture(scope="module")
def said(rnnlg, demo_run):
    return lambda act: rnnlg("generate", demo_run, act).out.strip()


def test_a_null_slot_is_unset_and_no_question(post, said):
    text = post(
        request("utter_inform", name="Zoë's", food="Thai", area="", session_started_metadata={"a": 1})
    )
    assert text == said("inform(name=Zoë's;food=Thai)") and "Zoë's" in text and "?" not in text


def test_arguments_win_and_false_is_a_value(post, said):
    text = post(request("utter_inform", {"name": "Kiln"}, name="Mill", kids_allowed=False))
    assert text == said("inform(name=Kiln;kidsallowed=no)")


def test_slots_that_the_response_is_not_about_are_left_out(post, said):
    assert post(request("utter_goodbye", name="Kiln")) == said("goodbye()")
    assert post(request("utter_ask_area", food="Thai")) == said("?request(area)")


def test_what_cannot_be_said_gets_the_fallback_and_is_logged(post, capsys):
    assert post(request("utter_refund", name="Kiln")) == FALLBACK
    assert "refund" in capsys.readouterr().err
    assert post({"response": "utter_goodbye"}) == post([]) == 400
