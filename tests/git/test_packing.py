import tarfile

from orchestrator.git.packing import spooled


def test_every_folder_above_a_file_has_its_owner_even_above_one_that_was_named(tmp_path):
    (tmp_path / "main.py").touch()

    def fill(packer):
        packer.folder("/workspace/apps/web")
        packer.file(tmp_path / "main.py", "/workspace", "apps/web/main.py")

    with spooled(fill, (7, 7)) as file, tarfile.open(fileobj=file) as tar:
        owners = {entry.name: entry.uid for entry in tar if entry.isdir()}
    assert owners == {"workspace": 7, "workspace/apps": 7, "workspace/apps/web": 7}
