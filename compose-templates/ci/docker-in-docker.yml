# Runs orch against a throwaway engine, on any CI system that has Compose. Save it in the root of a clone, then:
#
#   export ORCH_SOURCE=git+https://git.example.invalid/REPLACE-ME/orch.git@COMMIT
#   docker compose -f docker-in-docker.yml run --rm job
#   docker compose -f docker-in-docker.yml down --volumes
#
# The name keeps that `down` away from your own Compose project. Jobs that share a host each need their own: pass -p.
name: orch-ci

services:
  docker:
    image: docker:28-dind
    privileged: true
    environment:
      DOCKER_TLS_CERTDIR: /certs
    volumes:
      - certificates:/certs/client

  job:
    image: python:3.13
    init: true
    depends_on: [docker]
    environment:
      CI: "true" # orch then waits for the engine and its certificates.
      ORCH_SOURCE: ${ORCH_SOURCE:?Set it to where you keep orch, as git+https://HOST/PATH.git@COMMIT}
      DOCKER_HOST: tcp://docker:2376
      DOCKER_TLS_VERIFY: "1"
      DOCKER_CERT_PATH: /certs/client
    volumes:
      - certificates:/certs/client:ro
      - .:/source:ro
      - ./orch-artifacts:/artifacts
    command:
      - sh
      - -ec
      - |
        pip install "worktree-orch[browser] @ $$ORCH_SOURCE"
        playwright install --with-deps chromium # Leave out if no check uses a browser.
        git config --global --add safe.directory /source/.git
        git clone --quiet /source /project
        cd /project
        trap 'orch report ci --artifacts /artifacts || true; orch down ci' EXIT
        orch up ci
        # Your tests go here, such as `orch exec ci -- npm test` or `orch run ci -- pytest`.

volumes:
  certificates:
