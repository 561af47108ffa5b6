version: 1
compose: {app: web, profiles: [jobs]}
verify:
  - name: login
    http: {method: POST, path: /login, form: {password: fixture}}
    expect: {text: Notes}
  - {name: queue, service: queue, run: redis-cli ping, expect: {text: PONG}}
