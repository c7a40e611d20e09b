FROM e2bdev/base
WORKDIR /app
COPY access.log .
