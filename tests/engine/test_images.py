from lastword.runtime.agents import images


def test_an_image_over_the_limit_is_left_out_and_not_cut_short(tmp_path, monkeypatch):
    (file := tmp_path / "photo.png").write_bytes(b"\x89PNG and more")
    monkeypatch.setattr(images, "_MAX_BYTES", file.stat().st_size)
    assert images.read_image(str(file)).media_type == "image/png"
    monkeypatch.setattr(images, "_MAX_BYTES", file.stat().st_size - 1)
    assert images.read_image(str(file)) is None
