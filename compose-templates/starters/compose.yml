version: 1

compose:  # the project's own services, scoped to each environment; `app` and `services` here merge over them
  app: web

verify:
  - {name: home, http: /}
