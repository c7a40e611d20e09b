services:
  main:
    depends_on:
      shop: {condition: service_healthy}
  shop:
    image: busybox:1
    volumes: ["./shop:/www/cgi-bin:ro"]
    command: [sh, -c, "mkdir -p /data; touch /data/refunds; head -c 99 /dev/urandom | md5sum >/data/id; exec httpd -f -h /www"]
    # Frequent checks could keep the sandbox awake, so they slow down once one has passed.
    healthcheck:
      test: [CMD, wget, -qO-, "http://127.0.0.1/cgi-bin/charges"]
      start_period: 10m
      start_interval: 1s
      interval: 24h
