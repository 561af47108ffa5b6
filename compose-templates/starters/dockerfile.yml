version: 1

app:
  build: .
  port: 8000
  workspace: false  # the code is in the image, which `orch up` rebuilds after an edit

# Ready means that these pass. Add the login and the first real task, for example:
#   - {name: login, http: {path: /login, submit: {email: reviewer@example.test, password: fixture}}, expect: {text: Sign out}}
verify:
  - {name: home, http: /}
