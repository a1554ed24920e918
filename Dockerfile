# The optional parts, named as in pyproject.toml. `browser` and `ldap` bring their Debian packages with them.
ARG EXTRAS=files,graphql,grpc,kafka,mysql,otel,soap

FROM python:3.11-slim-bookworm AS base
ENV PATH=/opt/reach/bin:$PATH

FROM base AS build
ENV PIP_NO_CACHE_DIR=1 PIP_DISABLE_PIP_VERSION_CHECK=1
WORKDIR /usr/src/reach
COPY requirements.lock ./
RUN python -m venv /opt/reach && /opt/reach/bin/pip install --requirement requirements.lock
ARG EXTRAS
RUN case "$EXTRAS" in *ldap*) \
        apt-get update && apt-get install -y --no-install-recommends gcc libc6-dev libldap-dev libsasl2-dev;; \
    esac
COPY . ./
# The extras' versions are in the larger lock file.
RUN /opt/reach/bin/pip install --constraint requirements-dev.lock ".[$EXTRAS]" \
    && install -m 755 deploy/healthcheck.py /opt/reach/bin/reach-healthcheck

FROM base
ARG EXTRAS
RUN packages=; \
    case "$EXTRAS" in *ldap*) packages="libldap-2.5-0 libldap-common libsasl2-2";; esac; \
    case "$EXTRAS" in *browser*) packages="$packages chromium-headless-shell fonts-liberation libatomic1";; esac; \
    if [ -n "$packages" ]; then \
        apt-get update && apt-get install -y --no-install-recommends $packages && rm -r /var/lib/apt/lists/*; \
    fi
# The base image has no bytecode and its user cannot write any, so every health check would compile the library again.
RUN python -m compileall -q -x '/tests?/' /usr/local/lib/python3.11
RUN groupadd --gid 10001 reach \
    && useradd --uid 10001 --gid reach --home-dir /var/lib/reach --shell /usr/sbin/nologin reach \
    && install -d -m 700 -o reach -g reach /var/lib/reach
COPY --from=build /opt/reach /opt/reach
ENV REACH_HOME=/var/lib/reach PYTHONUNBUFFERED=1
# By number, so that an orchestrator can tell that it is not root.
USER 10001:10001
WORKDIR /var/lib/reach
VOLUME /var/lib/reach
EXPOSE 8900
HEALTHCHECK --interval=10s --timeout=15s --start-period=120s CMD ["reach-healthcheck", "web", "8900"]
ENTRYPOINT ["reach"]
CMD ["serve", "--host", "0.0.0.0", "--port", "8900"]
