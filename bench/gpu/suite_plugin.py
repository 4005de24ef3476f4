"""A pytest plugin that saves each test's result at once, since the run is usually stopped before its end."""

import os
from collections import Counter
from pathlib import Path
from typing import Any

import pytest

from bench.gpu.results import Results, Status
from bench.gpu.watchdog import card_works

PART = "tests"


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.addoption("--results", type=Path, help="the folder of python -m bench gpu")


def pytest_configure(config: pytest.Config) -> None:
    if hasattr(config, "workerinput"):
        config.pluginmanager.register(Worker(set(config.workerinput["passed"])))
    else:
        config.pluginmanager.register(Controller(Results(config.getoption("results"))))


class Controller:
    def __init__(self, results: Results) -> None:
        self.results, self.passed = results, results.passed(PART)
        self.expected, self.failed = False, set[str]()

    def pytest_configure_node(self, node: Any) -> None:
        """Read once, here: xdist refuses a worker that collects other tests than the first did."""
        node.workerinput["passed"] = list(self.passed)

    def pytest_xdist_node_collection_finished(self, ids: list[str]) -> None:
        if not self.expected:
            self.results.expect(PART, ids)
        self.expected = True

    def pytest_sessionfinish(self, session: pytest.Session) -> None:
        """Failures are in the results already. What remains of the status is about pytest itself."""
        if session.exitstatus in (pytest.ExitCode.TESTS_FAILED, pytest.ExitCode.NO_TESTS_COLLECTED):
            session.exitstatus = pytest.ExitCode.OK

    def pytest_collectreport(self, report: pytest.CollectReport) -> None:
        if report.failed:
            self.results.add(PART, report.nodeid, "failed", report.longreprtext)

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        if report.nodeid in self.failed or (report.passed and report.when != "call"):
            return
        status: Status = "passed" if report.passed else "skipped" if report.skipped else "failed"
        if report.failed:
            self.failed.add(report.nodeid)
            # xdist makes up the report for a worker that has ended. Its stack is in the log.
            status = "failed" if report.when in ("setup", "call", "teardown") else "crashed"
        self.results.add(PART, report.nodeid, status, report.longreprtext, seconds=round(report.duration, 1))


class Worker:
    def __init__(self, passed: set[str]) -> None:
        self.passed = passed

    @pytest.hookimpl(trylast=True)
    def pytest_collection_modifyitems(self, items: list[pytest.Item]) -> None:
        """Every test function gets a turn before any gets a second."""
        seen, turns = Counter[str](), {}
        for item in items:
            function = item.nodeid.partition("[")[0]
            turns[item] = seen[function]
            seen[function] += 1
        items[:] = sorted((item for item in items if item.nodeid not in self.passed), key=turns.__getitem__)

    @pytest.hookimpl(trylast=True)
    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        """The report has been sent. xdist starts a new worker, so that later tests do not take the blame."""
        if report.failed and not card_works():
            os._exit(1)
