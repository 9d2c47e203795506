# How to run each program of docs/programs.md, by its name there. `run` is a shell script that dials $URL, or $HOST and
# $PORT.
#
#   debian  packages that must be installed. .ci/run lists them too
#   conda   programs from conda-forge
#   unpack  a Debian package whose files go into the container alone: sudo's would give this machine a sudoers file,
#           and cargo's a compiler
#   files   the program's own settings

curl: {debian: [curl], run: curl -sS $URL}
wget: {debian: [wget], run: wget --tries=1 $URL}
git: {debian: [git], run: git ls-remote $URL}
openssl s_client:
  debian: [openssl]
  run: echo hello | openssl s_client -quiet -verify_return_error -verify_hostname $HOST $HOST:$PORT
gnutls-cli: {debian: [gnutls-bin], run: echo hello | gnutls-cli --port $PORT $HOST}
libcurl:
  debian: [libcurl4]
  run: |
    python -c '
    from ctypes import *
    curl = CDLL("libcurl.so.4")
    curl.curl_easy_init.restype, curl.curl_easy_strerror.restype = c_void_p, c_char_p
    handle, CURLOPT_URL = c_void_p(curl.curl_easy_init()), 10002
    curl.curl_easy_setopt(handle, CURLOPT_URL, b"$URL")
    print(curl.curl_easy_strerror(curl.curl_easy_perform(handle)))'
psql: {conda: [psql], run: psql "host=$HOST port=$PORT sslmode=verify-full"}
rclone, with S3:
  debian: [rclone]
  run: rclone lsd --retries=1 --low-level-retries=1 --s3-provider=Other --s3-endpoint=$URL ':s3:'
Chromium:
  debian: [chromium, p11-kit-modules]
  run: >-
    chromium --headless --no-sandbox --disable-gpu --disable-quic --no-first-run --disable-background-networking
    --disable-component-update --disable-sync --user-data-dir=profile --dump-dom $URL

apt:
  debian: [apt]
  run: |
    echo "deb $URL ./" > sources.list
    apt-get update -o Dir::Etc::SourceList=$PWD/sources.list -o Dir::Etc::Parts=- -o Dir::Etc::SourceParts=- \
      -o Dir::State::Lists=$PWD -o Dir::State::Status=/dev/null -o Acquire::Retries=0
pip: {run: python -m pip download --retries=0 --disable-pip-version-check --index-url=$URL anything}
uv: {conda: [uv], run: echo anything | UV_HTTP_RETRIES=0 uv pip compile --index-url=$URL -}
micromamba:
  conda: [micromamba]
  files: {/home/app/.mambarc: "remote_max_retries: 0"}
  run: |
    printf '%s\n' @EXPLICIT $URL/channel/noarch/anything-1-0.conda > packages.txt
    micromamba create --yes --prefix=./env --override-channels --channel=$URL/channel --file=packages.txt
npm: {conda: [node, npm], run: npm view --fetch-retries=0 --no-update-notifier --registry=$URL anything}
cargo:
  debian: [libgit2-1.5]
  unpack: cargo-web
  run: CARGO_NET_RETRY=0 /usr/bin/cargo search --index=sparse+$URL/ anything

Python's ssl and urllib: {run: python -c 'import urllib.request; urllib.request.urlopen("$URL")'}
requests: {run: python -c 'import requests; requests.get("$URL")'}
httpx: {run: python -c 'import httpx; httpx.get("$URL")'}
urllib3: {run: 'python -c ''import urllib3; urllib3.request("GET", "$URL", retries=False)'''}
aiohttp:
  run: |
    python -c '
    import asyncio, aiohttp
    async def get():
        async with aiohttp.request("GET", "$URL"): pass
    asyncio.run(get())'
httplib2: {run: python -c 'import httplib2; httplib2.Http().request("$URL")'}
pycurl:
  run: |
    python -c '
    import pycurl
    curl = pycurl.Curl()
    curl.setopt(pycurl.URL, "$URL")
    curl.perform()'
boto3: &boto3
  run: |
    AWS_EC2_METADATA_DISABLED=true AWS_MAX_ATTEMPTS=1 python -c '
    import boto3, botocore.config
    unsigned = botocore.config.Config(signature_version=botocore.UNSIGNED)
    boto3.client("sts", "us-east-1", endpoint_url="$URL", config=unsigned).get_caller_identity()'
grpcio:
  run: |
    GRPC_DNS_RESOLVER=native python -c '
    import grpc
    grpc.secure_channel("$HOST:$PORT", grpc.ssl_channel_credentials()).unary_unary("/any/thing")(b"")'
Code that calls certifi.where():
  run: |
    python -c '
    import certifi, ssl, urllib.request
    urllib.request.urlopen("$URL", context=ssl.create_default_context(cafile=certifi.where()))'

Go: {conda: [kubectl], run: kubectl --server=$URL --token=none get --raw=/}
Java, from Debian: {debian: [openjdk-17-jre-headless], run: /usr/lib/jvm/java-17-openjdk-*/bin/java -cp /opt Fetch $URL}
Java, with its own cacerts: {conda: [java], run: java -cp /opt Fetch $URL}
Node: {conda: [node], run: node -e 'fetch("$URL")'}
Deno: {conda: [deno], run: DENO_NO_UPDATE_CHECK=1 deno eval 'await fetch("$URL")'}
Ruby's Net::HTTP: {debian: [ruby], run: ruby -r net/http -e 'Net::HTTP.get(URI("$URL"))'}
Perl's LWP: {debian: [libwww-perl], run: perl -MLWP::UserAgent -e 'print LWP::UserAgent->new->get("$URL")->status_line'}
Perl's HTTP::Tiny:
  debian: [libwww-perl]
  run: perl -MHTTP::Tiny -e 'print HTTP::Tiny->new(verify_SSL => 1)->get("$URL")->{content}'
PHP's streams: {debian: [php-cli], run: php -r 'file_get_contents("$URL");'}
PHP's curl: {debian: [php-curl], run: php -r '$curl = curl_init("$URL"); curl_exec($curl); echo curl_error($curl);'}

curl under env -i: {debian: [curl], run: env -i curl -sS $URL}
curl under su -: {debian: [curl, util-linux], run: su - nobody --shell=/bin/sh --command='curl -sS $URL'}
curl under sudo: {debian: [curl], unpack: sudo, run: sudo --user=nobody curl -sS $URL}
Debian's Java under env -i:
  debian: [openjdk-17-jre-headless]
  run: env -i /usr/lib/jvm/java-17-openjdk-*/bin/java -cp /opt Fetch $URL
requests under env -i: {run: env -i $(command -v python) -c 'import requests; requests.get("$URL")'}
requests under sudo: {unpack: sudo, run: sudo $(command -v python) -c 'import requests; requests.get("$URL")'}
Node under su -:
  conda: [node]
  run: su - --shell=/bin/sh --command="$(command -v node) -e 'fetch(\"$URL\")'"

# These name a CA of their own, /opt/own.crt.
requests' Session.verify:
  run: |
    python -c '
    import requests
    session = requests.Session()
    session.verify = "/opt/own.crt"
    session.get("$URL")'
requests' verify= in a call: {run: 'python -c ''import requests; requests.get("$URL", verify="/opt/own.crt")'''}
git's http.sslCAInfo: {debian: [git], run: git -c http.sslCAInfo=/opt/own.crt ls-remote $URL}
boto3's ca_bundle:
  <<: *boto3
  files: {/home/app/.aws/config: "[default]\nca_bundle = /opt/own.crt\n"}
curl's --cacert: {debian: [curl], run: curl -sS --cacert /opt/own.crt $URL}
