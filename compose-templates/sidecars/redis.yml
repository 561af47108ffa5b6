services:
  redis:  # the app gets REDIS_URL
    image: redis:8
    port: 6379
