# From the repository's root: docker build -f deploy/image/Dockerfile -t olmfleet .
FROM rust:1.95-slim AS build
WORKDIR /source
COPY . .
RUN --mount=type=cache,target=/usr/local/cargo/registry \
    --mount=type=cache,target=/source/target \
    cargo build --profile image --locked -p olmfleet \
    && sh deploy/image/rootfs.sh target/image/olmfleet /rootfs

FROM scratch
COPY --from=build /rootfs /
USER 65532:65532
ENV PATH=/usr/bin
ENTRYPOINT ["/usr/bin/olmfleet"]
