def endpoint(model, **fields):
    backend = {"type": "service", "service": {"name": "vllm", "port": 8000}}
    return {"name": model, "model": model, "backend": backend, **fields}


def environment_of(namespace, template):
    def value_of(variable):
        source = variable.get("valueFrom", {}).get("secretKeyRef")
        return namespace.secret(source["name"])[source["key"]] if source else variable["value"]

    return {each["name"]: value_of(each) for each in template["spec"]["containers"][0]["env"]}
