# From source:           docker build --tag gha-dispatcher:local .
# From DIR/ARCH/gha-dispatcher, where ARCH is amd64 or arm64:
#                        docker build --tag gha-dispatcher:local --target prebuilt --file Dockerfile DIR
#                        Without BuildKit, add --build-arg TARGETARCH=ARCH.

# Needs cargo and a C compiler.
ARG BUILDER_IMAGE=rust:1.95-bookworm
# Needs CA certificates, time zones, libgcc, and a glibc as new as the builder's.
ARG BASE_IMAGE=gcr.io/distroless/cc-debian13:nonroot

FROM ${BASE_IMAGE} AS runtime
LABEL org.opencontainers.image.title=gha-dispatcher org.opencontainers.image.licenses=Apache-2.0
ENV PATH=/usr/local/bin:/usr/bin:/bin
# Commands look for gha-dispatcher.toml here.
WORKDIR /etc/gha-dispatcher
# A number, since Kubernetes cannot tell that a name is not root.
USER 65532:65532
HEALTHCHECK --interval=10s --timeout=5s --start-period=30s CMD ["gha-dispatcher", "health"]
# Without this, older engines take the SIGHUP of a reload for a stop, and no longer restart after a crash.
STOPSIGNAL SIGTERM
ENTRYPOINT ["gha-dispatcher"]
CMD ["run"]

# Docker's legacy builder runs every stage up to its target. So this one comes before the compiler,
# and copies a directory that exists even in a build from source, where that builder sets no TARGETARCH.
FROM runtime AS prebuilt
ARG TARGETARCH
COPY ./${TARGETARCH} /usr/local/bin/

FROM ${BUILDER_IMAGE} AS build
WORKDIR /source
COPY . .
RUN cargo install --locked --path . --root /installed

FROM runtime
COPY --from=build /installed/bin/gha-dispatcher /usr/local/bin/
