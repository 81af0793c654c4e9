from collections import Counter


def pytest_terminal_summary(terminalreporter):
    """How many disturbed runs each scenario had."""
    counts = Counter(
        (report.nodeid.rpartition("[")[2].rstrip("]"), outcome)
        for reports in terminalreporter.stats.values()
        for report in reports
        if getattr(report, "when", "") == "call" and "disturb/" in report.nodeid
        for outcome, _ in report.user_properties
    )
    for (case, outcome), count in sorted(counts.items()):
        terminalreporter.write_line(f"{case}: {count} {outcome}")
