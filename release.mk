# What a tag publishes. REPOSITORY names the image; the chart goes to REPOSITORY/charts.
REPOSITORY ?= webhookd
PLATFORMS ?= linux/amd64,linux/arm64
CHART := dist/webhookd-$(VERSION).tgz

.PHONY: check-tag dist push-image push-chart

check-tag: ## Fails unless TAG is this version
	@test "$(TAG)" = "v$(VERSION)" || { echo "the tag $(TAG) is not v$(VERSION); see webhookd/version.py" >&2; exit 1; }

dist: .venv/dev ## The wheel, the chart and an SBOM of the image's Python packages, in dist/
	rm -rf dist build/chart
	$(BIN)/python -m build --wheel --outdir dist . >/dev/null
	mkdir -p build/chart && cp -r helm/webhookd build/chart/
	sed 's|^  repository: webhookd$$|  repository: $(REPOSITORY)|' helm/webhookd/values.yaml >build/chart/webhookd/values.yaml
	$$($(TOOL) helm4) package build/chart/webhookd --destination dist
	SYFT_CHECK_FOR_APP_UPDATE=false $$($(TOOL) syft) scan file:requirements.txt --quiet \
	  --source-name webhookd --source-version $(VERSION) --output cyclonedx-json=dist/webhookd-$(VERSION).cdx.json

push-image: ## Needs Docker with buildx. BuildKit attaches an SBOM of the whole image.
	docker buildx build --platform $(PLATFORMS) --sbom=true --tag $(REPOSITORY):$(VERSION) --push .

push-chart: dist
	$$($(TOOL) helm4) push $(CHART) oci://$(REPOSITORY)/charts $(HELM_PUSH_FLAGS)
