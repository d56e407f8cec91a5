"""A share of a folder's tests as a job of `benchmarks.gpu`, with a step for each test."""

import collections

import pytest


class Plugin:
    def __init__(self, worker, fixture, share, shares):
        self.worker, self.fixture, self.share, self.shares = worker, fixture, share, shares

    def pytest_collectreport(self, report):
        if report.failed:
            self.worker.journal.write("error", report.nodeid, report.longreprtext)

    def pytest_collection_modifyitems(self, items):
        # Every test has its first case before any has its second, as the time may not suffice for all.
        seen, turns = collections.Counter(), {}
        for item in items:
            if self.fixture is None or self.fixture in item.fixturenames:
                seen[item.function] += 1
                turns[item] = seen[item.function]
        own = {item.nodeid: item for item in sorted(turns, key=turns.get)[self.share :: self.shares]}
        items[:] = [own[name] for name in self.worker.plan(own)]

    def pytest_runtest_logstart(self, nodeid):
        self.worker.begin(nodeid)

    def pytest_runtest_logreport(self, report):
        if report.failed:
            self.worker.fail(report.nodeid, report.longreprtext)
        elif report.when == "call" or report.skipped:
            self.worker.journal.write("value", report.nodeid, report.outcome)


def run(worker, folder, fixture, share, shares):
    """Runs only the tests that use `fixture`, if that is not None."""
    options = ["-qs", "--tb=short", "--continue-on-collection-errors", "-pno:cacheprovider", "-pno:faulthandler"]
    pytest.main([*options, folder], [Plugin(worker, fixture, share, shares)])
