version: 1
name: he-03

app:
  image: python:3.13-slim
  command: python -m release_desk serve
  port: 8000
database:
  image: postgres:17

requires:
  - {run: python --version, expect: {text: "3.13"}}
install:
  check: python check_lock.py
  run: pip install --require-hashes -r requirements.lock
  wheels: requirements.lock
  inputs: [check_lock.py, requirements.in, requirements.lock]
migrate:
  run: python -m release_desk migrate
  status: python -m release_desk pending
  files: ["migrations/*.sql"]
  inputs: ["migrations/*.sql", "release_desk/__*__.py", release_desk/database.py, release_desk/schema.py]
seed:
  run: python -m release_desk seed
  inputs: ["release_desk/__*__.py", release_desk/database.py, release_desk/fixture.py]

verify:
  - name: fixture-account
    sql: select count(*) from reviewers where email = 'reviewer@example.test'
    expect: {value: 1}
  - name: login
    http: {path: /login, submit: {email: reviewer@example.test, password: fixture}}
    expect: {status: 200, path: /requests, text: Sign out}
    capture: {session: {cookie: session}}
  - name: session-in-database
    sql: select count(*) from sessions where token_hash = encode(sha256(convert_to('${session}', 'UTF8')), 'hex')
    expect: {value: 1}
  - name: request-list
    http: /requests
    expect: {text: [Release requests, checkout-api 4.12.0, search-indexer 2.3.1]}
  - name: request-detail
    http: /requests/1
    expect: {text: [Retry declined cards, History]}
  - name: audit-read
    http: /audit
    expect: {text: The latest decisions}
  # Both paths end by signing out, which leaves every table's count as it was.
  - name: logout
    http: {path: /requests, button: Sign out}
    expect: {path: /login}
  - name: browser
    browser:
      - goto: /login
      - fill: {Email: reviewer@example.test, Password: fixture}
      - click: Sign in
      - see: Release requests
      - screenshot: requests
      - click: checkout-api 4.12.0
      - see: History
      - click: Audit log
      - see: The latest decisions
      - click: Sign out
      - see: Welcome back
    expect: {consoleErrors: 0, failedRequests: 0}

task: {verify: python -m unittest}

drill:
  a:
    - name: login
      http: {path: /login, submit: {email: reviewer@example.test, password: fixture}}
      expect: {path: /requests}
    - name: approve-checkout-api
      http: {path: /requests/1, button: Approve}
      expect: {path: /requests/1, text: Approved}
  b:
    - name: login
      http: {path: /login, submit: {email: reviewer@example.test, password: fixture}}
      expect: {path: /requests}
    - name: approve-search-indexer
      http: {path: /requests/2, button: Approve}
      expect: {path: /requests/2, text: Approved}
  both:
    - name: one-audit-row
      sql: select count(*) from audit_events
      expect: {value: 1}
