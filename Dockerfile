# The server's image, for the Helm chart. It has not been built: see docs/helm.md.
FROM debian:12-slim AS build
WORKDIR /src
COPY tools/common.sh tools/
COPY tools/setup/compiler tools/setup/
RUN tools/setup/compiler
COPY . .
RUN cmake -B /build -G Ninja && cmake --build /build --target damper && strip /build/damper

FROM debian:12-slim
RUN apt-get update \
 && apt-get install -y --no-install-recommends ca-certificates tzdata libcurl4 libjansson4 \
    libarchive13 libglib2.0-0 libjemalloc2 liblua5.4-0 libmunge2 libsqlite3-0 libssl3 \
    libsodium23 libsystemd0 libuv1 libyaml-0-2 libzstd1 \
 && rm -rf /var/lib/apt/lists/* \
 && install -d -o 65532 -g 0 -m 0770 /var/lib/damper
COPY --from=build /build/damper /usr/local/bin/
# OpenShift runs it as another user, in group 0.
USER 65532:65532
EXPOSE 7411
ENTRYPOINT ["damper"]
CMD ["serve", "--config", "/etc/damper/damper.lua", "--state-dir", "/var/lib/damper"]
