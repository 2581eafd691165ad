# An image for sandboxes, with what an analyst's and a coder's first messages need: Python with pandas and matplotlib,
# readers for Excel, Word and PDF, a font for Chinese, Japanese and Korean, git, ripgrep and the GNU tools.
#
#   docker build -t sandbind providers/docker/image
#
# BASE is any image of Debian 12 or later.
ARG BASE=debian:bookworm-slim
FROM ${BASE}

# With python3-munkres, matplotlib does not bring in SciPy and a C++ compiler.
ARG PACKAGES="ca-certificates curl file fonts-wqy-microhei git jq make patch poppler-data poppler-utils procps \
python-is-python3 python3-bs4 python3-dill python3-docx python3-jinja2 python3-matplotlib python3-munkres \
python3-openpyxl python3-pandas python3-pip python3-pypdf python3-pytest python3-tabulate python3-venv python3-xlrd \
python3-yaml ripgrep sqlite3 unzip zip"
RUN apt-get update \
 && DEBIAN_FRONTEND=noninteractive apt-get install -y --no-install-recommends ${PACKAGES} \
 && rm -rf /var/lib/apt/lists/* /var/cache/apt/archives/*.deb \
 && useradd --non-unique --uid 1000 --home-dir /workspace --shell /bin/bash sandbox \
 && install -d -o 1000 -g 1000 /workspace \
 && printf '[user]\n\tname = Sandbox\n\temail = sandbox@localhost\n[init]\n\tdefaultBranch = main\n' >>/etc/gitconfig \
 && echo 'font.family: DejaVu Sans, WenQuanYi Micro Hei' >>/etc/matplotlibrc

# The provider need not make the workspace for this user, which saves a tenth of a second.
LABEL sandbind.workspace-owner=1000:1000

# pip installs into the workspace, which is the user's home.
ENV LANG=C.UTF-8 MPLBACKEND=Agg PIP_BREAK_SYSTEM_PACKAGES=1
ENV PATH=/workspace/.local/bin:/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin
