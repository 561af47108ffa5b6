version: 1

app:
  image: python:3.13-slim
  command: python manage.py runserver --noreload 0.0.0.0:8000

install:
  run: pip install --require-hashes -r requirements.lock
  wheels: requirements.lock
  inputs: [requirements.lock]
migrate:
  run: python manage.py migrate --noinput
  status: python manage.py migrate --check
seed:
  run: >-
    DJANGO_SUPERUSER_PASSWORD=fixture
    python manage.py createsuperuser --noinput --username reviewer --email reviewer@example.test

verify:
  - name: login
    http: {path: /admin/login/, submit: {username: reviewer, password: fixture}}
    expect: {path: /admin/, text: Dashboard}
  - name: page-list
    http: /admin/pages/
    capture: {page: {regex: 'href="/admin/pages/(\d+)/edit/"'}}
  - {name: page-editor, http: "/admin/pages/${page}/edit/", expect: {text: [Editing Home page, Save draft]}}
  - {name: site-history, http: /admin/reports/site-history/, expect: {text: Site history}}
