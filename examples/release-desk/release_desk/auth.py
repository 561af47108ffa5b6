"""Signing in and out. A session is a random cookie, whose SHA-256 is a row in `sessions`."""

import hashlib
import secrets

from flask import Blueprint, abort, g, redirect, render_template, request, url_for
from werkzeug.security import check_password_hash

pages = Blueprint("auth", __name__)
OPEN_TO_ALL = {"auth.login", "static"}


def digest(token: str) -> str:
    return hashlib.sha256(token.encode()).hexdigest()


def set_cookie(response, name: str, value: str) -> None:
    response.set_cookie(name, value, httponly=True, samesite="Lax", secure=request.is_secure)


@pages.before_app_request
def check_form():
    """Another site can send our forms, but cannot read the cookie that their hidden field repeats."""
    g.csrf_token = request.cookies.get("csrf") or secrets.token_urlsafe()
    if request.method != "POST":
        return
    if not secrets.compare_digest(digest(request.form.get("csrf_token", "")), digest(g.csrf_token)):
        abort(400, "The form has expired. Go back, reload the page and try again.")
    if any("\0" in value for value in request.form.values()):
        abort(400, "The form holds a character that cannot be saved.")


@pages.before_app_request
def require_reviewer():
    g.reviewer = g.db.execute(
        "select r.id, r.name from sessions s join reviewers r on r.id = s.reviewer_id"
        " where s.token_hash = %s and s.expires_at > now()",
        [digest(request.cookies.get("session", ""))],
    ).fetchone()
    if g.reviewer is None and request.endpoint not in OPEN_TO_ALL:
        return redirect(url_for("auth.login"), 303)
    return None


@pages.after_app_request
def give_csrf_cookie(response):
    if "csrf_token" in g and g.csrf_token != request.cookies.get("csrf"):
        set_cookie(response, "csrf", g.csrf_token)
    return response


@pages.route("/login", methods=["GET", "POST"])
def login():
    if request.method != "POST":
        return render_template("login.html")
    email = request.form.get("email", "").strip().lower()
    reviewer = g.db.execute("select id, password_hash from reviewers where email = %s", [email]).fetchone()
    if reviewer is None or not check_password_hash(reviewer.password_hash, request.form.get("password", "")):
        return render_template("login.html", email=email, problem="Wrong email or password."), 401
    token = secrets.token_urlsafe()
    g.db.execute("delete from sessions where expires_at <= now()")
    g.db.execute("insert into sessions (token_hash, reviewer_id) values (%s, %s)", [digest(token), reviewer.id])
    response = redirect(url_for("releases.index"), 303)
    set_cookie(response, "session", token)
    return response


@pages.post("/logout")
def logout():
    g.db.execute("delete from sessions where token_hash = %s", [digest(request.cookies["session"])])
    response = redirect(url_for("auth.login"), 303)
    response.delete_cookie("session")
    return response
