"""JUnit XML: a case for each check. A report that has not passed always has a case that failed."""

from xml.etree.ElementTree import Element, SubElement, indent, tostring

from orchestrator.report.model import Report


def render(report: Report) -> str:
    receipt = report.proof
    name = receipt.name or report.evidence.owner.environment
    root = Element("testsuites")
    suite = SubElement(root, "testsuite", name=f"orch {name}", timestamp=receipt.time[:19])

    def case(group: str, title: str, seconds: float = 0) -> Element:
        return SubElement(suite, "testcase", classname=f"{name}.{group}", name=title, time=f"{seconds:.3f}")

    for check in receipt.checks:
        element = case("checks", check.name, check.seconds)
        if check.status == "blocked":
            reason = check.summary or "an earlier failure kept it from running"
            SubElement(element, "skipped", message=f"Blocked: {reason}")
        elif check.status == "failed":
            SubElement(element, "failure", message=check.summary).text = report.evidence.log(check.evidence_id)
        else:
            SubElement(element, "system-out").text = report.evidence.log(check.evidence_id)
    error = receipt.error
    if error and suite.find("*/failure") is None:
        element = SubElement(case("phases", error.phase or "up"), "error", type=error.code, message=error.message)
        element.text = f"{report.evidence.log(error.evidence_id) or error.output}\n\nnext: {error.repair}"
    if judgement := report.judgement:
        element = case("task", "judgement")
        if not report.has_passed:
            element = SubElement(
                element, "failure", type=judgement.status, message=judgement.summary or report.headline
            )
            element.text = report.failure.output if report.failure else ""
    elif report.verdict == "unverified":
        SubElement(case("phases", "verify-user-path"), "error", message=report.headline)
    if report.receipt.cleanup.status == "incomplete":
        SubElement(case("phases", "down"), "error", type="cleanup-incomplete", message="The clean-up is incomplete.")

    tags = {"tests": "testcase", "failures": "*/failure", "errors": "*/error", "skipped": "*/skipped"}
    totals = {total: str(len(suite.findall(tag))) for total, tag in tags.items()}
    for element in (root, suite):
        element.attrib |= totals | {"time": f"{sum(check.seconds for check in receipt.checks):.3f}"}
    indent(root)
    return f'<?xml version="1.0" encoding="UTF-8"?>\n{tostring(root, encoding="unicode")}\n'
