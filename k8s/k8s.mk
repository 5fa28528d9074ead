.PHONY: check-k8s

.tools/k8s/installed: k8s/k8s.mk
	micromamba create --yes --quiet --prefix $(CURDIR)/.tools/k8s --override-channels --channel conda-forge \
		kubernetes-server=1.34 kubernetes-client=1.34 etcd
	touch $@

# The file's name keeps it out of `make test`.
check-k8s: install .tools/k8s/installed
	$(BIN)/pytest tests/k8s/check_cluster.py
