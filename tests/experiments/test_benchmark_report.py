from pathlib import Path

from compete_env import benchmark
from compete_env.cli import main
from compete_env.experiments.benchmark.records import PACKAGE_DIRECTORY, POLICIES_DIRECTORY


def test_docs_show_table_that_report_command_writes(tmp_path):
    assert main(["benchmark", "--report", str(tmp_path / "report")]) == 0
    table = (tmp_path / "report" / "benchmark-table.md").read_text(encoding="utf-8")
    assert table in (Path(__file__).parents[2] / "docs" / "benchmark.md").read_text(encoding="utf-8")
    assert (tmp_path / "report" / "benchmark.png").read_bytes().startswith(b"\x89PNG")


def test_table_verdicts_follow_paired_errors_and_show_diagnostics():
    def create_record(name, kind, mean, **fields):
        return {"task": "example", "baseline": name, "kind": kind, "mean": mean, "error": 1, **fields}

    records = [
        create_record("Blind", "blind", 0),
        create_record("Simple", "no memory", 9),
        create_record("Stateful", "memory", 10.2),
        create_record("PPO", "trained", 10, paired_errors={"Simple": 0.1, "Stateful": 0.1}),
        create_record("Oracle", "privileged", 11),
        create_record("cross-play", "diagnostic", 50),
    ]
    assert benchmark.table(records).loc["example"].iloc[-4:].to_dict() == {
        "trained v. no memory": "wins (+1.00 ±0.10)",
        "trained v. any rule": "ties (-0.20 ±0.10)",
        "upper bound": "11.0 ±1.0 privileged, sanity check",
        "cross-play": "50.0 ±1.0",
    }


def test_shipped_policy_files_are_small():
    sizes = [path.stat().st_size for path in (PACKAGE_DIRECTORY / POLICIES_DIRECTORY).iterdir()]
    assert 0 < sum(sizes) < 5e6
