// The files that a call uploads.
import { Refused } from "./server.js";

export const megabytes = (bytes) => `${+(bytes / 1e6).toPrecision(3)} MB`;

export function checkFile({ name, size }, maxUpload) {
  if (!size) throw new Error(`${name} is empty.`);
  if (size > maxUpload) {
    throw new Error(`${name} is too large for the server, which takes ${megabytes(maxUpload)}.`);
  }
}

// A browser will not read a file that has changed since it was chosen, and a socket would just close.
export async function readVoice(file) {
  const bytes = await file.arrayBuffer().catch(() => {
    throw new Refused("The voice file has changed or moved since you chose it. Choose it again.");
  });
  if (!bytes.byteLength) throw new Refused("The voice file is empty.");
  return new File([bytes], file.name);
}
