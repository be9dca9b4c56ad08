"""Bad files and URLs are refused by name, before any worker hears of them."""

import asyncio
import base64
import gzip
import ssl
from types import SimpleNamespace
from urllib.parse import quote_from_bytes

import pytest
from aiohttp import web

from support.agent_apis import post
from support.certificates import Authority
from support.deployment import deploy
from support.processes import free_port
from support.seeing import APIS, CHAT, SEEING, body, claiming, data_url, picture
from support.turns import END
from thinkrelay.engines.transport.errors import reported
from thinkrelay.model import ImagePart
from thinkrelay.proto import relay_pb2 as wire
from thinkrelay.router.errors import ApiError
from thinkrelay.router.limits import Limits
from thinkrelay.router.prepare.image_fetch import Fetcher, ImageOptions, listed_host
from thinkrelay.router.prepare.images import check_files

RED = picture()
LIMITS = Limits(images=9, image_bytes=20_000, image_pixels=10_000, image_timeout=1, body_bytes=50_000)
FORMATS = ("PNG", "JPEG", "WEBP", "GIF")


@pytest.fixture(scope="module")
async def web_server(tmp_path_factory):
    """It listens on two ports, and has a certificate for 127.0.0.1 only."""
    authority, requests = Authority(tmp_path_factory.mktemp("authority")), []

    async def serve(request):
        requests.append(request)
        match request.match_info["name"]:
            case "red":
                return web.Response(body=RED, content_type="application/octet-stream")
            case "noise":
                return web.Response(body=picture(None, size=(75, 75)))
            case "packed":
                return web.Response(body=gzip.compress(RED), headers={"Content-Encoding": "gzip"})
            case "to":
                return web.Response(
                    status=302, headers={"Location": request.query["url"], "Set-Cookie": "a=b"}
                )
            case "loop":
                return web.Response(status=307, headers={"Location": "/loop"})
            case "endless" | "slow" as name:
                await (response := web.StreamResponse()).prepare(request)
                while True:
                    await response.write(b"x" * (4096 if name == "endless" else 1))
                    await asyncio.sleep(0.01)
        raise web.HTTPNotFound

    app, tls = web.Application(), ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    app.router.add_get("/{name}", serve)
    tls.load_cert_chain(*authority.issue("127.0.0.1"))
    await (runner := web.AppRunner(app, handler_cancellation=True)).setup()
    port, other_port = free_port(), free_port()
    for one in (port, other_port):
        await web.TCPSite(runner, "127.0.0.1", one, ssl_context=tls).start()
    yield SimpleNamespace(port=port, other_port=other_port, authority=authority.file, requests=requests)
    await runner.cleanup()


@pytest.fixture(scope="module")
async def strict(web_server):
    options = ImageOptions(hosts=(f"127.0.0.1:{web_server.port}", f"LocalHost:{web_server.port}"))
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("SSL_CERT_FILE", str(web_server.authority))
        async with deploy(SEEING, limits=LIMITS, images=options) as deployment:
            yield deployment


async def refusal(d, *pieces, api=CHAT, **fields):
    script = d.write(f"Hi{END}")
    status, answer = await post(d, api, **body(api, pieces), **fields)
    assert (status, script.prefills) == (400, []), answer
    return answer["error"]["message"]


async def received(d, *pieces, api=CHAT):
    script = d.write(f"Hi{END}")
    status, answer = await post(d, api, **body(api, pieces))
    assert status == 200, answer
    return script.prefills[0].images


async def test_a_file_is_known_by_its_header_and_sent_as_it_came(strict):
    files = [picture(format=format) for format in FORMATS]
    images = await received(strict, *files)
    assert [(image.data, image.media_type) for image in images] == [
        (file, f"image/{format.lower()}") for file, format in zip(files, FORMATS, strict=True)
    ]


async def test_data_urls_as_encoders_write_them(strict):
    file = picture(None, size=(9, 9)) + b"\0"
    urls = [
        f"data:image/png;base64,{base64.encodebytes(file).decode()}",
        f"DATA:image/jpg;charset=utf-8;BASE64,{base64.urlsafe_b64encode(file).decode().rstrip('=')}",
        f"data:;base64,{quote_from_bytes(base64.b64encode(file), safe='')}",
        f"data:image/png,{quote_from_bytes(file)}",
    ]
    assert [image.data for image in await received(strict, *urls)] == [file] * len(urls)


BAD_FILES = {
    "not base64": ("data:image/png;base64,a*b=", "not valid base64"),
    "empty": ("data:,", "not a PNG, JPEG, WebP or GIF"),
    "another format": (picture(format="BMP"), "not a PNG, JPEG, WebP or GIF"),
    "too many bytes": (picture(None, size=(90, 90)), "--max-image-bytes"),
    "too many pixels": (picture(size=(101, 100)), "101 x 100 pixels"),
    "a huge header": (claiming(60_000, 60_000), "60000 x 60000 pixels"),
    **{f"a cut {format}": (picture(None, format)[:-200], "broken") for format in FORMATS},
}


@pytest.mark.parametrize("name", BAD_FILES)
async def test_a_bad_file_is_refused_by_its_part(strict, name):
    piece, words = BAD_FILES[name]
    message = await refusal(strict, RED, "and", piece)
    assert message.startswith("messages[0].content[2]: ") and words in message


@pytest.mark.parametrize("api", APIS)
async def test_each_api_names_a_part_of_a_result_in_its_own_words(strict, api):
    status, answer = await post(strict, api, **body(api, ["Look"], ["Here", RED[:-30]]))
    names = ["messages[2].content[1]", "input[2].output[1]", "messages[2].content[0].content[1]"]
    assert status == 400 and answer["error"]["message"].startswith(f"{names[APIS.index(api)]}: ")


async def test_the_limits_on_a_whole_request(strict, d):
    assert len(await received(strict, *[RED] * 9)) == 9
    assert "content[9]: there are 10 images" in await refusal(strict, *[RED] * 10)
    largest = picture(size=(100, 100))
    assert "content[8]: brings the request's images to 90000" in await refusal(strict, *[largest] * 9)
    assert (await refusal(d, picture(None, size=(640, 640)), n=128)).startswith("n: each choice")


def test_nothing_is_decoded_until_every_header_has_passed():
    parts = [ImagePart(picture(None)[:-200], "cut"), ImagePart(data_url(claiming(500, 500)), "large")]
    with pytest.raises(ApiError, match=r"^large: "):
        check_files(parts, LIMITS)


@pytest.mark.parametrize("api", APIS)
async def test_a_listed_host_is_fetched_from_through_redirects(strict, web_server, api):
    web_server.requests.clear()
    url = f"https://127.0.0.1:{web_server.port}/to?url=red"
    assert [image.data for image in await received(strict, url, url, api=api)] == [RED, RED]
    assert [request.path for request in web_server.requests] == ["/to", "/red"]
    assert not web_server.requests[1].cookies


async def test_a_signed_url_is_asked_for_as_it_was_written(strict, web_server):
    web_server.requests.clear()
    signed, listed = "/r%65d?sig=a%2Fb%7e%3D&until=12%3A00", f"https://127.0.0.1:{web_server.port}"
    for url in (signed, f"/to?url={quote_from_bytes(signed.encode())}", "/red?a b=é#part"):
        assert len(await received(strict, listed + url)) == 1
    first, _, redirected, unescaped = (request.raw_path for request in web_server.requests)
    assert (first, redirected, unescaped) == (signed, signed, "/red?a%20b=%C3%A9")


@pytest.mark.parametrize(
    ("host", "url", "asked"),
    [
        ("[::1]:8443", "https://[::1]:8443/a%7e", "https://[::1]:8443/a%7e"),
        ("bücher.example", " HTTPS://Bücher.example:443?a=%2F", "https://xn--bcher-kva.example/?a=%2F"),
    ],
)
def test_a_host_is_matched_however_it_is_spelled(host, url, asked):
    assert str(Fetcher([host], LIMITS)._allowed(url, "part")) == asked


def test_an_engines_error_carries_no_image_into_a_capture_or_a_log():
    error = reported("Engine", wire.OUTCOME_FAILED, f"Cannot load '{data_url(RED)}': out of memory")
    assert str(error) == "Engine: Cannot load 'data:image/png;base64,...': out of memory"


async def test_by_default_nothing_is_fetched(d, web_server):
    web_server.requests.clear()
    assert "--image-host" in await refusal(d, f"https://127.0.0.1:{web_server.port}/red")
    assert not web_server.requests


# Each has the words of its refusal, and the number of requests that the web server gets.
BAD_URLS = [
    ("https://127.0.0.1:{other}/red", "--image-host", 0),
    ("http://127.0.0.1:{port}/red", "`https://`", 0),
    ("file:///red.png", "`https://`", 0),
    ("https://127.0.0.1:{port}@127.0.0.1:{other}/red", "password", 0),
    ("https://127.0.0.1:port/red", "not valid", 0),
    ("https://localhost:{port}/red", "certificate", 0),
    ("{listed}/to?url=https://127.0.0.1:{other}/red", "redirects to is on", 1),
    ("{listed}/to?url=//127.0.0.1:{other}/red", "redirects to is on", 1),
    ("{listed}/to?url=http://127.0.0.1:{port}/red", "`https://`", 1),
    ("{listed}/loop", "more than 3 times", 4),
    ("{listed}/missing?token=SECRET", "answered 404", 1),
    ("{listed}/packed", "not a PNG", 1),
    ("{listed}/endless", "--max-image-bytes", 1),
    ("{listed}/slow", "--image-timeout", 1),
]


@pytest.mark.parametrize(("url", "words", "requests"), BAD_URLS)
async def test_a_bad_url_is_refused_by_its_part(strict, web_server, url, words, requests):
    web_server.requests.clear()
    port, other = web_server.port, web_server.other_port
    message = await refusal(
        strict, "See", url.format(port=port, other=other, listed=f"https://127.0.0.1:{port}")
    )
    assert message.startswith("messages[0].content[1]: ") and words in message and "SECRET" not in message
    assert len(web_server.requests) == requests


async def test_fetched_bytes_count_as_the_bodys(strict, web_server):
    urls = [f"https://127.0.0.1:{web_server.port}/noise?{number}" for number in range(3)]
    assert len(await received(strict, *urls[:2])) == 2
    assert "--max-body-bytes" in await refusal(strict, *urls)
    assert "--max-body-bytes" in await refusal(strict, *urls[:1] * 3)
    assert strict.router.admission.bytes.total == 0


@pytest.mark.parametrize("text", ["*.example.com", "https://example.com", "example.com/a", "a:b", ":443"])
def test_a_listed_host_is_only_a_name_and_a_port(text):
    with pytest.raises(ValueError):
        listed_host(text)
