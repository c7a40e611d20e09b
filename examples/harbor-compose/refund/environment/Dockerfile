FROM bash:5
WORKDIR /app
