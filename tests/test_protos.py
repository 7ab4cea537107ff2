"""The contract: its generated code, its lint, and the commands that the docs give for it."""

import importlib
import os
import re
import shutil
import subprocess
from pathlib import Path

import pytest
from google.protobuf.descriptor_pb2 import FileDescriptorProto, FileDescriptorSet

from generate_protos import compile_protos
from helpers import ROOT


def needs(tool):
    absent = not shutil.which(tool) and not os.environ.get("CI")
    return pytest.mark.skipif(absent, reason=f"{tool} is not installed; run `make tools`")


def test_the_generated_code_is_not_stale(tmp_path):
    """Compares descriptors, which unlike the code's text are the same from any compiler."""
    compile_protos(f"--descriptor_set_out={tmp_path / 'set'}")
    files = FileDescriptorSet.FromString((tmp_path / "set").read_bytes()).file
    generated = ROOT / "client" / "antiphon" / "v1"
    stems = {Path(file.name).stem for file in files}
    assert stems == {path.stem.removesuffix("_pb2") for path in generated.glob("*_pb2.py")}
    for file in files:
        stem = Path(file.name).stem
        types = (generated / f"{stem}_pb2.pyi").read_text()
        for field in (field for message in file.message_type for field in message.field):
            field.ClearField("json_name")  # only descriptor sets spell it out
            assert f"{field.name.upper()}_FIELD_NUMBER" in types, "run `make protos`"
        descriptor = importlib.import_module(f"antiphon.v1.{stem}_pb2").DESCRIPTOR
        assert FileDescriptorProto.FromString(descriptor.serialized_pb) == file, "run `make protos`"
        stubs = (generated / f"{stem}_pb2_grpc.py").read_text()
        methods = {f"/antiphon.v1.{s.name}/{m.name}" for s in file.service for m in s.method}
        assert set(re.findall(r"/antiphon\.v1\.\w+/\w+", stubs)) == methods, "run `make protos`"


@needs("buf")
def test_the_protos_are_clean_and_documented():
    result = subprocess.run(["buf", "lint", ROOT / "protos"], capture_output=True, text=True)
    assert (result.returncode, result.stdout) == (0, "")


@needs("grpcurl")
def test_the_documented_grpcurl_commands_work(servers):
    def run(script):
        script = script.replace("localhost:50051", servers.codec)
        script = script.replace("localhost:50052", servers.lm)
        return subprocess.check_output(["bash", "-euc", script], text=True)

    page = (ROOT / "docs" / "protocol.md").read_text()
    described, encoded, generated, decoded = map(run, re.findall(r"```sh\n(.*?)```", page, re.S))
    for phrase in ("antiphon.v1.CodecService", "rpc Generate", "MODEL_KIND_DIALOGUE", '"SERVING"'):
        assert phrase in described
    assert encoded.count('"codes"') == 1
    assert len(re.findall(r'"text_?[tT]oken"', generated)) == 2
    assert len(re.search(r'"pcm": "(.*)"', decoded)[1]) == 7680 * 4 // 3
