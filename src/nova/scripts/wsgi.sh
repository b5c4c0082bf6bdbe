# shellcheck shell=bash
# Serves the WSGI module $1 on port $2 of the pod's address.
address=$OS_DEFAULT__MY_IP
[[ $address != *:* ]] || address="[$address]"
exec uwsgi --module "$1:application" --http-socket "$address:$2" --add-header "Connection: close" \
  --master --processes 2 --lazy-apps --need-app --enable-threads --thunder-lock --die-on-term \
  --worker-reload-mercy 10 --buffer-size 65535 --disable-logging
