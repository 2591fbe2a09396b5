"""Each op that Paddle runs on a CPU is translated, or stands in `translator/census.py` with its reason."""

from collections import Counter
from pathlib import Path

from newir.translator.census import REFUSED
from newir.translator.entries import entry_for
from newir.translator.pir.translate import supported_ops

LINES = Path(__file__).with_name("cpu_kernels.txt").read_text().splitlines()
REGISTERED = {name for line in LINES if not line.startswith("#") for name in line.split()}
LISTED = Counter(name for names in REFUSED.values() for name in names.split())


def test_the_refused_ops_are_just_those_listed():
    in_json = supported_ops()
    refused = {name for name in REGISTERED if not (name in in_json if "." in name else entry_for(name))}
    covered = REGISTERED & {spelling for name in LISTED for spelling in (name, f"pd_op.{name}")}
    assert sorted(refused - covered) == [], "translate these, or add them to REFUSED in translator/census.py"
    assert sorted(covered - refused) == [], (
        "these are translated now: take them out of REFUSED in translator/census.py, "
        "or write pd_op.NAME there if only the JSON form is still refused"
    )


def test_each_listed_op_is_paddles_and_has_one_reason():
    assert [name for name in LISTED if not REGISTERED & {name, f"pd_op.{name}"}] == []
    assert [name for name, count in LISTED.items() if count > 1] == []
