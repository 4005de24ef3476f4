import json

import pytest

from rnnlg_cuda import InputError
from rnnlg_cuda.families.acts.baselines.template import Template
from rnnlg_cuda.families.acts.text.notation import parse_act
from train.corpora import Corpus
from train.families.acts.baselines import fit_template
from train.families.acts.options import TemplateOptions

RULES = """\ufeff# Questions
confirm(food=$V) → Do you want a $V restaurant?
confirm(food=Thai) -> Something spicy?
confirm(food=dontcare) => Any food, then?
request(area)\tWhere?

inform(name=$N, price=$P) -> $N costs $$${P}, not $5.
inform(name=$N;kids=yes) -> $N welcomes kids.
inform(name=$N;kids=no) -> $N is for adults.
""".replace("\n", "\r\n")


def template(tmp_path, rules=RULES, style="plain"):
    (tmp_path / "rules.txt").write_bytes(rules.encode())
    return fit_template(Corpus("none", style, [], [], []), TemplateOptions(tmp_path / "rules.txt"), 0)


@pytest.mark.parametrize(
    ("act", "expected"),
    [
        ("?confirm(food='$V & \\1')", ["Do you want a $V & \\1 restaurant?"]),
        ("confirm(food=thai)", ["Something spicy?", "Do you want a thai restaurant?"]),
        ("confirm(food=dont_care)", ["Any food, then?"]),
        ("inform(kids=true;price=9;name=Bo)", ["Bo welcomes kids. Bo costs $9, not $5."]),
        ("inform(name=A;kids=no;name=B;kids=yes)", ["A is for adults. B welcomes kids."]),
        ("inform(name=A;kids=no)@request(area)", ["A is for adults. Where?"]),
    ],
)
def test_rules(tmp_path, act, expected):
    restored = Template.from_json(json.loads(json.dumps(template(tmp_path).to_json())))
    assert restored.sentences([parse_act(act)], 5, strict=True) == [expected]


def test_what_no_rule_says(tmp_path):
    rules, act = template(tmp_path), parse_act("inform(name=Bo;kids=no;area=Ely)")
    assert rules.sentences([act, parse_act("bye()")], 1) == [["Bo is for adults."], [""]]
    assert rules.unknown(parse_act("bye()")) == ["bye()"]
    with pytest.raises(InputError, match=r"no rule says inform\(area=\$V\)"):
        rules.sentences([act], 1, strict=True)


def test_the_benchmark_gets_its_own_form_with_values_untouched(tmp_path):
    rules, acts = template(tmp_path, style="benchmark"), [parse_act("inform(name=St Joe & Co;kids=yes)")]
    assert rules.sentences(acts, 1) == [["St Joe & Co welcomes kid -s"]]
    assert rules.sentences(acts, 1, readable=True) == [["St Joe & Co welcomes kids."]]


@pytest.mark.parametrize(
    ("rules", "cause"),
    [
        ("# nothing", "holds no rules"),
        ("\nbye() Goodbye", "line 2: expected an act, ->"),
        ("a(b=$V) -> $W $V", r"\$W is not in the act"),
        ("a(b=$V) -> Hello", r"\$V is not in the sentence"),
        ("a(b='$V) -> $V", "line 1: malformed act"),
    ],
)
def test_faulty_rules(tmp_path, rules, cause):
    with pytest.raises(InputError, match=cause):
        template(tmp_path, rules)


def test_a_values_full_stop_is_not_doubled(rnnlg, tmp_path):
    (rules := tmp_path / "rules.txt").write_text("inform(name=$N) -> Go to $N. It costs $$.")
    rnnlg("template", "--rules", rules, "--out", tmp_path / "run")
    said = rnnlg("generate", tmp_path / "run", "inform(name=Main St.)", "inform(name=Elm)").out
    assert said == "Go to Main St. It costs $.\nGo to Elm. It costs $.\n"
