import csv
import io
import json
import logging
import subprocess
import sys
import warnings

import pandas as pd
import pytest

import sbi_abm as sa
from sbi_abm.cli import main

HOSTILE = ["<b>", "%_&", "=1+1", "[red]"]


@pytest.fixture
def run(monkeypatch, capsys, tmp_path):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(warnings, "formatwarning", warnings.formatwarning)
    monkeypatch.setattr(logging.getLogger("sbi_abm"), "handlers", [])

    def command(line, *more, status=0):
        monkeypatch.setattr(sys, "argv", ["sbi-abm", *line.split(), *more])
        with pytest.raises(SystemExit) as stop:
            main()
        output = capsys.readouterr()
        assert (stop.value.code or 0) == status, output.err
        return output

    return command


def test_help_loads_no_numerical_library():
    code = "import sys, atexit; atexit.register(lambda: print(*sys.modules)); from sbi_abm.cli import main; main()"
    words = subprocess.run(
        [sys.executable, "-c", code, "--help"], capture_output=True, text=True, check=True
    ).stdout.split()
    assert "simulate" in words and "numpy" not in words


def test_fit_reads_in_order_and_matches_the_library(run, market, sp500):
    output = run("fit sp500")
    places = [
        output.out.index(text) for text in ("Verdict: consistent", "share of momentum traders", "pin down", "fat tails")
    ]
    assert places == sorted(places) and "5,030 daily returns" in output.err
    record = json.loads(run("fit sp500 --json --without hill,hurst").out)
    assert record["estimate"] == market.fit(sp500, ["hill", "hurst"]).estimate.to_dict()
    assert (record["model"], record["method"], record["verdict"]["failed"]) == ("market", "npe", [])
    assert all(low < record["estimate"][name] < high for name, (low, high) in record["interval"].items())


def test_reweighting(run):
    record = json.loads(run("fit sp500 --json --reweight memory=log:30:600").out)
    assert record["interval"]["memory"][1] < 600 and "Reweighted" in record["findings"][-1]


def test_a_rejected_fit_exits_with_3(run, sp500):
    (sp500 / 100).to_csv("decimal.csv")
    assert "100 times too small" in run("fit decimal.csv --kind log-return-percent", status=3).out
    assert (
        json.loads(run("fit decimal.csv --kind log-return-percent --json", status=3).out)["estimate"]["memory"] is None
    )
    table = json.loads(run("fit decimal.csv decimal.csv --kind log-return-percent --json").out)
    assert [row["verdict"]["status"] for row in table] == ["rejected"] * 2


def test_facts_and_models(run, sp500):
    record = json.loads(run("facts sp500 --moments basic,leverage --json").out)
    assert record["returns"] == 5030 and record["moments"]["kurtosis"] == pytest.approx(sp500.kurt(), rel=0.01)
    assert "Too short for" in run("facts sp500 --start 2018-10").err
    assert "log-uniform 30..3000" in run("models").out


def test_from_a_users_file_to_a_checked_fit(run, tmp_path):
    (tmp_path / "mine.py").write_text(
        "import sbi_abm as sa\n"
        "def typical(x): return abs(x).mean()\n"
        "@sa.step_model(moments=['variance', typical], s=sa.LogUniform(0.3, 3), m=sa.Uniform(-1, 1))\n"
        "def market(theta, state, shocks): return (), theta[1] + theta[0] * shocks[0]\n"
    )
    pd.Series(sa.Task("mine.py:market", length=300).paths({"s": 2})[0]).to_csv("x.csv", index=False, header=False)
    data, model = "x.csv --kind log-return-percent", "--model mine.py:market"
    assert "2,000 rows" in run("simulate mine.py:market -n 2e3 -o a.bank --length 250:400 --fixed m=0 --threads 1").out
    run("train a.bank -o a.safetensors --epochs 8")
    assert "--force" in run("train a.bank -o a.safetensors", status=2).err
    assert "different bank" in run("simulate garch -n 10 -o a.bank", status=2).err
    fits = [
        f"--checkpoint a.safetensors {model}",
        f"--bank a.bank --method abc {model}",
        f"{model} --fixed m=0 --budget 1000 --save b.safetensors --threads 1",
    ]
    for options in [*fits, f"--checkpoint b.safetensors {model}"]:
        assert json.loads(run(f"fit {data} --json {options}").out)["estimate"]["s"] == pytest.approx(2, rel=0.15)
    assert "coverage_90" in run(f"check a.safetensors {model} -n 100").out
    assert "abc_shift" in run(f"check a.safetensors {model} --data {data} --budget 2000").out
    assert "model=" in run("check a.safetensors", status=2).err


def test_a_recipe(run, tmp_path):
    (tmp_path / "r.toml").write_text(
        'model = "garch"\nrows = 500\nlength = [250, 300]\nprior = {nu = "log:4:9"}\n[train]\nepochs = 2'
    )
    run("train r.toml -o a.safetensors")
    posterior = sa.load("a.safetensors")
    assert (posterior.task.length, posterior.task.prior["nu"].high, len(posterior.training["history"])) == (
        (250, 300),
        9,
        2,
    )


def test_compare_and_rank(run):
    output = run("compare sp500 --end 2002 --model garch --methods abc,msm,smc --budget 3000").out
    assert "How far apart" in output and output.count("consistent") == 4
    record = json.loads(run("rank sp500 --end 2002 --model garch,franke_westerhoff --budget 2000 --json").out)
    assert sum(row["probability"] for row in record["models"].values()) == pytest.approx(1)


def test_users_names_stay_text(run, sp500):
    pd.DataFrame(dict.fromkeys(HOSTILE, sp500[:400])).to_csv("many.csv")
    line = "fit many.csv --column all --kind log-return-percent --model garch"
    assert all(name in run(line).out for name in HOSTILE)
    assert [row["asset"] for row in csv.DictReader(io.StringIO(run(f"{line} --csv").out))] == [
        "<b>",
        "%_&",
        "'=1+1",
        "[red]",
    ]
    latex = run(f"{line} --latex").out
    assert all(text in latex for text in (r"\textless{}b\textgreater{}", r"\%\_\&", "{[}red{]}"))


def test_hostile_parameter_names_in_a_fits_own_tables():
    model = sa.step_model(**{name: sa.Uniform(1, 2) for name in HOSTILE})(
        lambda theta, state, shocks: ((), theta[0] * shocks[0])
    )
    task = sa.Task(model, "basic", 300)
    fit = sa.fit_abc(task, task.paths()[0], budget=500)
    assert "&lt;b&gt;" in fit._repr_html_() and fit._repr_html_().count("<b>") == 1 and r"\%\_\&" in fit.to_latex()


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("fit missing.csv", "no such file"),
        ("fit sp500 --start 2018-10", "too short"),
        ("fit sp500 --model markt", "Did you mean 'market'"),
        ("fit sp500 --method mcmc", "Unknown method"),
        ("fit sp500 --without kurt", "Unknown moment"),
        ("fit sp500 --prior herding=2:1", "empty"),
        ("fit sp500 --prior herding", "LOW:HIGH"),
        ("fit sp500 --fixed x=1", "Unknown parameter"),
        ("fit sp500 --fixed herding", "NAME=VALUE"),
        ("fit sp500 --weights identity", "belongs to --method msm"),
        ("fit sp500 --window 100", "too short"),
        ("fit sp500 --window 1000 --step fortnite", "Unknown step"),
        ("fit sp500 --checkpoint none.safetensors", "no checkpoint"),
        ("fit sp500 --report nowhere/a.html", "folder is missing"),
        ("facts sp500 --moments fancy", "Unknown moment"),
        ("simulate garch -n 1e13 -o a.bank", "memory"),
        ("simulate garch -n 5 -o a.bank --length long", "SHORTEST:LONGEST"),
        ("simulate mine.py:x -n 5 -o a.bank", "no file"),
        ("train none.bank -o a.safetensors", "Cannot read"),
    ],
)
def test_wrong_input_exits_with_2_and_says_what_to_do(run, line, message):
    output = run(line, status=2)
    assert message in output.err and output.out == ""
