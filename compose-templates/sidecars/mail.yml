services:
  mail:  # catches all mail: send to mail:1025, and read it at the address that `orch up` prints
    image: axllent/mailpit:v1.27
    port: 8025
    ports: [1025]
    environment: {MP_SMTP_AUTH_ACCEPT_ANY: "1", MP_SMTP_AUTH_ALLOW_INSECURE: "1"}
