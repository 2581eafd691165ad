# An image for sandboxes: Python with pandas and matplotlib, git and the GNU tools.
#
#   docker build -t sandbind providers/docker/image
#
# BASE is any image of Debian 12 or later.
ARG BASE=debian:bookworm-slim
FROM ${BASE}

# With python3-munkres, matplotlib does not bring in SciPy and a C++ compiler.
ARG PACKAGES="ca-certificates curl git procps python-is-python3 python3-dill python3-matplotlib python3-munkres python3-pandas python3-pip python3-venv unzip zip"
RUN apt-get update \
 && DEBIAN_FRONTEND=noninteractive apt-get install -y --no-install-recommends ${PACKAGES} \
 && rm -rf /var/lib/apt/lists/* /var/cache/apt/archives/*.deb \
 && useradd --non-unique --uid 1000 --home-dir /workspace --shell /bin/bash sandbox \
 && install -d -o 1000 -g 1000 /workspace

# The provider need not make the workspace for this user, which saves a tenth of a second.
LABEL sandbind.workspace-owner=1000:1000

# pip installs into the workspace, which is the user's home.
ENV LANG=C.UTF-8 MPLBACKEND=Agg PIP_BREAK_SYSTEM_PACKAGES=1
ENV PATH=/workspace/.local/bin:/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin
