# Build the image from the repository's root:  docker build -f deploy/Dockerfile -t dmrac .
FROM rust:1.95-bookworm AS build
WORKDIR /src
COPY . .
RUN cargo build --release --locked --package dmrac

FROM debian:bookworm-slim
RUN useradd --system --uid 999 --create-home --home-dir /var/lib/dmrac dmrac
COPY --from=build /src/target/release/dmrac /usr/local/bin/dmrac
USER dmrac
WORKDIR /var/lib/dmrac
ENTRYPOINT ["dmrac"]
CMD ["--help"]
