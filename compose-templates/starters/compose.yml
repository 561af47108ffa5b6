version: 1

compose:  # the project's own services, scoped to each environment; `app` and `services` here merge over them
  app: web

# Ready means that these pass. Add the login and the first real task, for example:
#   - {name: login, http: {path: /login, submit: {email: reviewer@example.test, password: fixture}}, expect: {text: Sign out}}
verify:
  - {name: home, http: /}
