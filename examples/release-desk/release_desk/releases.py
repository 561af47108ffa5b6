"""Release requests, the decisions on them and the audit log."""

from collections import Counter

from flask import Blueprint, abort, g, redirect, render_template, request, url_for

pages = Blueprint("releases", __name__)
DECISIONS = ("approved", "rejected")
AUDIT = (
    "select a.*, r.name as reviewer, q.service, q.version from audit_events a"
    " join reviewers r on r.id = a.reviewer_id join release_requests q on q.id = a.request_id"
)


def find(number: int):
    return g.db.execute("select * from release_requests where id = %s", [number]).fetchone() or abort(404)


@pages.get("/")
def home():
    return redirect(url_for(".index"))


@pages.get("/requests")
def index():
    releases = g.db.execute("select * from release_requests order by status <> 'pending', id").fetchall()
    return render_template("requests.html", releases=releases, counts=Counter(row.status for row in releases))


@pages.get("/requests/<int:number>")
def detail(number: int):
    events = g.db.execute(AUDIT + " where a.request_id = %s order by a.id desc", [number]).fetchall()
    return render_template("request.html", release=find(number), events=events)


@pages.post("/requests/<int:number>/decision")
def decide(number: int):
    release, decision = find(number), request.form.get("decision")
    if decision not in DECISIONS:
        abort(400, "Choose Approve or Reject.")
    with g.db.transaction():
        # Of two reviewers who decide at once, only one finds the request pending.
        changed = g.db.execute(
            "update release_requests set status = %s where id = %s and status = 'pending'", [decision, release.id]
        )
        if not changed.rowcount:
            abort(409, "This request has already been decided.")
        g.db.execute(
            "insert into audit_events (request_id, reviewer_id, from_status, to_status, note)"
            " values (%s, %s, 'pending', %s, %s)",
            [release.id, g.reviewer.id, decision, request.form.get("note", "").strip()],
        )
    return redirect(url_for(".detail", number=number), 303)


@pages.get("/audit")
def audit():
    return render_template("audit.html", events=g.db.execute(AUDIT + " order by a.id desc limit 200").fetchall())
