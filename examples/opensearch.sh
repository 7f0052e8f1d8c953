#!/bin/sh
# Starts OpenSearch so that it writes nothing below OPENSEARCH_HOME.
set -e
export OPENSEARCH_PATH_CONF="$DROVER_FILES/config" OPENSEARCH_TMPDIR="$HOME"
cp -R "$OPENSEARCH_HOME/config" "$OPENSEARCH_PATH_CONF"
sed -i -e '/gc\.log/d' -e "s,=logs/,=$HOME/," -e "s,=data\$,=$HOME," "$OPENSEARCH_PATH_CONF/jvm.options"
exec "$OPENSEARCH_HOME/bin/opensearch" -Epath.data="$DROVER_DATA_DIR/data" -Epath.logs="$DROVER_DATA_DIR/logs" "$@"
