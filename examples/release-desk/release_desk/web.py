"""Puts the app together."""

from flask import Flask, g, render_template
from werkzeug.exceptions import HTTPException

from release_desk import auth, database, releases


def create_app() -> Flask:
    app = Flask(__name__)
    app.config["MAX_CONTENT_LENGTH"] = 64 * 1024

    @app.before_request
    def connect():
        g.db = database.connect()

    @app.teardown_request
    def disconnect(_error):
        if "db" in g:
            g.db.close()

    @app.after_request
    def restrict(response):
        response.headers["Content-Security-Policy"] = "default-src 'self'; frame-ancestors 'none'"
        return response

    @app.errorhandler(HTTPException)
    def explain(error):
        return render_template("error.html", error=error), error.code

    app.register_blueprint(auth.pages)
    app.register_blueprint(releases.pages)
    return app
