"""What orch says and does about the contract's login."""

from orchestrator.lifecycle.phases.verify import NO_LOGIN


def test_a_login_serves_screenshots_and_one_that_is_rejected_or_missing_is_said(tree):
    tree.edit("app.py", 'self.answer(200, "Notes: "', 'print("notes served", flush=True); self.answer(200, "Notes: "')
    assert NO_LOGIN not in tree.up()["limits"]
    before = tree.orch("logs").stdout.count("notes served")
    tree.orch("screenshot", "--path", "/notes")
    # Once for the page that the login leads to, and once for the browser.
    assert tree.orch("logs").stdout.count("notes served") == before + 2

    tree.contract(verify=[{"name": "login", "http": {"path": "/login", "form": {"password": "wrong"}}}])
    assert tree.health(code=17)["error"]["repair"].startswith("The login was rejected.")

    tree.contract(verify=[{"name": "login", "http": "/login"}])
    done = tree.orch("up", tree.id, "--json")
    assert NO_LOGIN in done.stdout and f"note: {NO_LOGIN}" in done.stderr
