apiVersion: v2
name: exporter
description: Stands in for the community's node_exporter chart, to run the values in deploy/node-exporter
version: 0.0.0
