// A registry's two services, made from the protos alone, and the encoding of plain tensors.
import { promisify } from "node:util";
import grpc from "@grpc/grpc-js";
import { loadSync } from "@grpc/proto-loader";

const DEADLINE_MS = 30_000;

// Each call returns a promise of its reply, or, if it streams, an async iterable of its replies.
export function connect(address, protoFolder) {
  const files = ["zpdrl/v1/registry.proto", "zpdrl/v1/teaching.proto"];
  const definition = loadSync(files, { includeDirs: [protoFolder], longs: Number, defaults: true });
  const { TeacherRegistry, Teaching } = grpc.loadPackageDefinition(definition).zpdrl.v1;
  const metadata = new grpc.Metadata();
  if (process.env.ZPDRL_TOKEN) metadata.set("authorization", `Bearer ${process.env.ZPDRL_TOKEN}`);
  const calls = {};
  for (const Service of [TeacherRegistry, Teaching]) {
    const client = new Service(address, grpc.credentials.createInsecure(), { "grpc.enable_http_proxy": 0 });
    for (const [name, { responseStream }] of Object.entries(Service.service)) {
      const call = responseStream ? client[name] : promisify(client[name]);
      calls[name] = (request) => call.call(client, request, metadata, { deadline: Date.now() + DEADLINE_MS });
    }
  }
  return calls;
}

// One int64 field, as a Discrete space has, for several steps or rows.
export function toTensors(values) {
  const data = Buffer.alloc(8 * values.length);
  values.forEach((value, row) => data.writeBigInt64LE(BigInt(value), 8 * row));
  return [{ data }];
}

export function fromTensors([{ data }]) {
  return Array.from({ length: data.length / 8 }, (_, row) => Number(data.readBigInt64LE(8 * row)));
}
