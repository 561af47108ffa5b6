app:
  environment:
    AWS_ENDPOINT_URL: ${S3_URL}
    AWS_ACCESS_KEY_ID: fixture
    AWS_SECRET_ACCESS_KEY: fixture-secret
    AWS_REGION: us-east-1

services:
  s3:  # S3 storage with one bucket, `app`; clients must use path-style addresses, and browsers S3_PUBLIC_URL
    image: adobe/s3mock:4.7.0
    port: 9090
    environment: {COM_ADOBE_TESTING_S3MOCK_STORE_INITIAL_BUCKETS: app}
