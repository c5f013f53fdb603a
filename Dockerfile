FROM python:3.15-slim

ARG PREFIX=/opt/kithrec
ENV PATH="${PREFIX}/venv/bin:${PATH}" \
    NUMBA_CACHE_DIR="${PREFIX}/kernels"

WORKDIR ${PREFIX}/source
COPY pyproject.toml requirements.lock README.md LICENSE docker/compile_kernels.py ./
COPY src src
RUN python -m venv "${PREFIX}/venv" \
    && "${PREFIX}/venv/bin/pip" install --quiet --no-cache-dir --constraint requirements.lock '.[serve,postgres]' \
    && install --directory --owner 10001 --group 10001 "${PREFIX}/kernels" "${PREFIX}/data"

# The cache stays writable, since a processor of another model needs kernels of its own.
USER 10001:10001
WORKDIR ${PREFIX}/data
RUN python "${PREFIX}/source/compile_kernels.py"

EXPOSE 8000
ENTRYPOINT ["kithrec"]
CMD ["--help"]
