# Add to .gitlab-ci.yml. The runner must be privileged and share the volume /certs/client, as for any Docker-in-Docker job.
user-path:
  image: python:3.13
  services:
    - name: docker:28-dind
      alias: docker
  variables:
    # Replace with where you keep orch: git+https://HOST/PATH.git@COMMIT, or file:///PATH.
    ORCH_SOURCE: git+https://git.example.invalid/REPLACE-ME/orch.git@COMMIT
    DOCKER_HOST: tcp://docker:2376
    DOCKER_TLS_CERTDIR: /certs
    DOCKER_TLS_VERIFY: "1"
    DOCKER_CERT_PATH: /certs/client
  before_script:
    - pip install "worktree-orch[browser] @ $ORCH_SOURCE"
    - playwright install --with-deps chromium # Leave out if no check uses a browser.
  script:
    - orch up ci
    # Your tests go here, such as `orch exec ci -- npm test` or `orch run ci -- pytest`.
  after_script:
    - orch report ci --artifacts orch-artifacts || true # The clean-up below must run even if there is no receipt.
    - orch down ci
  artifacts:
    when: always
    paths: [orch-artifacts]
    reports:
      junit: orch-artifacts/junit.xml
