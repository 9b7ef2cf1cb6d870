"""The channel with a self-hosted Bot API server that runs with `--local`."""

import os

import pytest

from lastword.runtime.types.channel import Refused, Sent, Unfetchable, Unsendable
from lastword.runtime.types.messages import Attachment, Media, Send

BIG = Attachment(Media.FILE, "file1", "big.bin", 21 << 20)


@pytest.fixture
def video(tmp_path):
    (path := tmp_path / "video.mp4").touch()
    os.truncate(path, 50_000_001)
    return Send("", (str(path),))


async def test_a_local_server_provides_a_large_download_as_a_path(rig, tmp_path):
    rig.telegram.methods.local_folder = tmp_path
    rig.ann.post(file=(BIG.name, bytes(BIG.size)))
    assert await rig.channel.fetch(BIG) == tmp_path / "documents/file1.bin"


async def test_the_server_decides_whether_it_takes_a_large_file(rig, tmp_path, video):
    [refused] = await rig.send(video)
    assert isinstance(refused, Refused) and "over 50 MB" in refused.reason
    rig.telegram.methods.local_folder = tmp_path
    assert await rig.send(video) == [Sent("1")]
    assert len(rig.ann.messages[0].file.data) == 50_000_001


async def test_a_remote_server_cannot_name_local_files_or_exceed_the_limits(rig, tmp_path, video):
    rig.telegram.methods.local_folder = tmp_path
    rig.ann.post(file=("a.txt", b"data"))
    # The fake serves as the proxy, so the name is never looked up.
    async with rig.new_channel(api_url="http://bots.invalid", proxy=rig.telegram.url) as channel:
        with pytest.raises(Unfetchable, match="download failed"):
            await channel.fetch(Attachment(Media.FILE, "file1", "a.txt"))
        with pytest.raises(Unfetchable, match="over 20 MB"):
            await channel.fetch(BIG)
        with pytest.raises(Unsendable, match="50 MB"):
            channel.split(video)
    assert [call.method for call in rig.telegram.calls] == ["getFile", "download"]
