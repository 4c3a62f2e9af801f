# From the repository's root: docker build --file deploy/docker/Dockerfile --tag highwater .
FROM rust:1.95-slim-bookworm AS build
WORKDIR /source
COPY . .
RUN --mount=type=cache,target=/usr/local/cargo/registry \
    --mount=type=cache,target=/source/target \
    cargo build --release --locked --package highwater \
    && deploy/docker/assemble target/release/highwater /image

FROM scratch
COPY --from=build /image /
ENV PATH=/usr/bin
# A number, which Kubernetes needs to verify runAsNonRoot.
USER 65532:65532
WORKDIR /var/lib/highwater
EXPOSE 9092 9093 9644
ENTRYPOINT ["highwater"]
CMD ["dev", "--data-dir", "/var/lib/highwater", "--listen", "0.0.0.0", "--advertise", "127.0.0.1"]
