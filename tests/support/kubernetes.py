"""A real kube-apiserver and etcd on loopback. No controllers run, so a Deployment makes no pods.

Tests share one server, each in a namespace of its own that holds the roles of deploy/kubernetes.
"""

import asyncio
import base64
import contextlib
import json
import secrets
import subprocess
import sys
import time
from pathlib import Path

import filelock
import httpx
import trustme
from ruamel.yaml import YAML

from modelyard.config.schema.access import Listener
from modelyard.kube.kinds import POOL, ROUTE, ROUTER, SECRET, SERVICE_ACCOUNT, Kind
from modelyard.server.http.listener import bind
from tests.support.real import CACHE

DEPLOY = Path(__file__).parents[2] / "deploy"
NAMESPACE = Kind("Namespace", "v1", "namespaces")
_PATIENCE_SECONDS = 120
_PACKAGES = ("kubernetes-server ==1.34.3", "kubernetes-client ==1.34.3", "etcd ==3.4.16")


def conda_programs(name, packages):
    """The `bin` folder of these conda-forge packages, which are installed on first use."""
    prefix = CACHE / name
    stamp, wanted = prefix / "installed.txt", "\n".join(packages)
    with filelock.FileLock(CACHE / "locks" / name):
        if not stamp.exists() or stamp.read_text() != wanted:
            asyncio.run(_install(prefix, packages))
            stamp.write_text(wanted)
    return prefix / "bin"


async def _install(prefix, packages):
    import rattler

    client = rattler.Client.default_client()
    gateway = rattler.Gateway(CACHE / "conda" / "index", client=client)
    system = rattler.VirtualPackage.detect()
    records = await rattler.solve(["conda-forge"], packages, gateway, virtual_packages=system)
    await rattler.install(records, prefix, CACHE / "conda" / "packages", show_progress=False, client=client)


def read_objects(text):
    return [each for each in YAML(typ="safe").load_all(text) if each]


class ApiServer:
    def __init__(self, folder):
        self._folder, self._programs = folder, conda_programs("kubernetes", _PACKAGES)
        # Held but not listened on, so that no other test is given one while its server starts or is down.
        self._held = [bind(Listener(address="127.0.0.1", port=0)) for _ in range(3)]
        self._port, self._etcd_port, self._peer_port = (each.getsockname()[1] for each in self._held)
        self.url, self._processes = f"https://127.0.0.1:{self._port}", {}
        self.authority_file = folder / "ca.crt"
        authority, token = trustme.CA(), secrets.token_hex()
        authority.cert_pem.write_to_path(self.authority_file)
        authority.private_key_pem.write_to_path(folder / "accounts.key")
        authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(folder / "server.pem")
        (folder / "tokens.csv").write_text(f"{token},admin,1,system:masters\n")
        self.admin_config = self.write_kubeconfig(folder / "admin.json", token, "default")
        headers = {"authorization": f"Bearer {token}"}
        self.http = httpx.Client(
            base_url=self.url, headers=headers, verify=False, trust_env=False, timeout=60
        )

    def write_kubeconfig(self, file, token, namespace):
        cluster = {"server": self.url, "certificate-authority": str(self.authority_file)}
        context = {"cluster": "test", "user": "test", "namespace": namespace}
        config = {
            "apiVersion": "v1",
            "kind": "Config",
            "current-context": "test",
            "clusters": [{"name": "test", "cluster": cluster}],
            "users": [{"name": "test", "user": {"token": token}}],
            "contexts": [{"name": "test", "context": context}],
        }
        file.write_text(json.dumps(config))
        return file

    @contextlib.contextmanager
    def running(self):
        clients, peers = f"http://127.0.0.1:{self._etcd_port}", f"http://127.0.0.1:{self._peer_port}"
        try:
            self._run(
                "etcd",
                f"--data-dir=data --listen-client-urls={clients} --advertise-client-urls={clients} "
                f"--listen-peer-urls={peers} --initial-advertise-peer-urls={peers} "
                f"--initial-cluster=default={peers}",
            )
            self.start()
            crds = subprocess.check_output(
                [sys.executable, "-m", "modelyard", "kube", "crds"], encoding="utf-8"
            )
            self.kubectl("apply", "-f", "-", input=crds)
            for kind in (POOL, ROUTE, ROUTER):
                self._wait_for(f"/apis/{kind.api_version}/{kind.plural}")
            self.manifests = {
                part: read_objects(self.kubectl("kustomize", DEPLOY / "kubernetes" / part))
                for part in ("gateway", "operator")
            }
            yield self
        finally:
            for each in (self.http, *self._held):
                each.close()
            for program in list(self._processes):
                self.kill(program)

    def start(self):
        self._run(
            "kube-apiserver",
            f"--etcd-servers=http://127.0.0.1:{self._etcd_port} --secure-port={self._port} "
            "--bind-address=127.0.0.1 --advertise-address=127.0.0.1 --endpoint-reconciler-type=none "
            "--tls-cert-file=server.pem --tls-private-key-file=server.pem --token-auth-file=tokens.csv "
            "--service-account-key-file=accounts.key --service-account-signing-key-file=accounts.key "
            "--service-account-issuer=https://test.invalid --service-cluster-ip-range=10.0.0.0/24 "
            "--authorization-mode=RBAC --enable-admission-plugins=OwnerReferencesPermissionEnforcement",
        )
        self._wait_for("/readyz")

    def kill(self, program="kube-apiserver"):
        process = self._processes.pop(program)
        process.kill()
        process.wait()

    def kubectl(self, *words, input=None):
        options = [f"--kubeconfig={self.admin_config}", f"--cache-dir={self._folder / 'kubectl'}"]
        command = [self._programs / "kubectl", *options, *words]
        done = subprocess.run(command, input=input, capture_output=True, encoding="utf-8")
        assert (done.returncode, done.stderr) == (0, ""), done.stderr
        return done.stdout

    def _run(self, program, flags):
        with (self._folder / f"{program}.log").open("ab") as log:
            command = [self._programs / program, *flags.split()]
            self._processes[program] = subprocess.Popen(command, cwd=self._folder, stdout=log, stderr=log)

    def _wait_for(self, path):
        while True:
            for program, process in self._processes.items():
                assert process.poll() is None, (self._folder / f"{program}.log").read_text()[-3000:]
            with contextlib.suppress(httpx.TransportError):
                if self.http.get(path).is_success:
                    return
            time.sleep(0.1)


class Namespace:
    """What a cluster's admin does in a new namespace."""

    def __init__(self, server, folder):
        self.server, self.name, self._folder = server, f"test-{secrets.token_hex(4)}", folder
        # The server warns of any pod that this standard would refuse.
        labels = {"pod-security.kubernetes.io/warn": "restricted"}
        made = NAMESPACE.object(self.name, metadata={"labels": labels})
        server.http.post("/api/v1/namespaces", json=made).raise_for_status()
        for each in (*self.manifests("gateway"), *self.manifests("operator")):
            if each["kind"] in ("ServiceAccount", "Role", "RoleBinding"):
                self.apply(each)

    def manifests(self, part):
        text = json.dumps(self.server.manifests[part])
        return json.loads(text.replace('"namespace": "modelyard"', f'"namespace": "{self.name}"'))

    def token(self, account):
        response = self.send("POST", SERVICE_ACCOUNT, f"{account}/token", json={})
        return response.raise_for_status().json()["status"]["token"]

    def kubeconfig(self, account):
        file = self._folder / f"{account}.json"
        return str(self.server.write_kubeconfig(file, self.token(account), self.name))

    def send(self, method, kind, path, media="json", **options):
        root = "apis" if "/" in kind.api_version else "api"
        url = f"/{root}/{kind.api_version}/namespaces/{self.name}/{kind.plural}/{path}"
        return self.server.http.request(
            method, url, headers={"content-type": f"application/{media}"}, **options
        )

    def try_apply(self, body):
        kind = Kind(body["kind"], body["apiVersion"], f"{body['kind'].lower()}s")
        body = body | {"metadata": body["metadata"] | {"namespace": self.name}}
        params = {"fieldManager": "admin", "force": "true"}
        return self.send(
            "PATCH", kind, body["metadata"]["name"], "apply-patch+yaml", json=body, params=params
        )

    def apply(self, body):
        response = self.try_apply(body)
        assert response.is_success, response.text

    def patch(self, kind, path, body, media="merge-patch+json"):
        response = self.send("PATCH", kind, path, media, json=body)
        assert response.is_success, response.text

    def get(self, kind, name):
        response = self.send("GET", kind, name)
        return None if response.status_code == 404 else response.raise_for_status().json()

    def delete(self, kind, name):
        self.send("DELETE", kind, name).raise_for_status()

    def secret(self, name):
        return {key: base64.b64decode(text).decode() for key, text in self.get(SECRET, name)["data"].items()}

    async def until(self, kind, name, holds):
        """The object, once it exists and `holds` of it."""
        deadline = time.monotonic() + _PATIENCE_SECONDS
        while not ((found := self.get(kind, name)) and holds(found)):
            assert time.monotonic() < deadline, found
            await asyncio.sleep(0.05)
        return found

    async def status(self, kind, name, reason):
        """The status, once it is of the present generation and its first condition has this reason."""

        def is_current(found):
            status = found.get("status", {})
            is_seen = status.get("observedGeneration") == found["metadata"]["generation"]
            return is_seen and status["conditions"][0]["reason"] == reason

        return (await self.until(kind, name, is_current))["status"]
