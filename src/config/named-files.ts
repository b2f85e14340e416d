// The files that a configuration names: keys, and the certificate.
import { createPrivateKey, X509Certificate } from 'node:crypto';
import { readFileSync, statSync } from 'node:fs';
import { resolve } from 'node:path';
import { createSecureContext } from 'node:tls';
import { getSystemErrorMap } from 'node:util';
import { BadValue, type KeyPath, type Problem } from './problem.ts';
import { isMapping } from './variables.ts';

const LARGEST_MIB = 1;

/** Throws `BadValue`. `kind` is what the message calls the file. */
export function readText(name: string, kind: string): string {
  let bytes: Buffer | undefined;
  try {
    if (statSync(name).size <= LARGEST_MIB * 2 ** 20) bytes = readFileSync(name);
  } catch (error) {
    const [, reason = 'unknown error'] = getSystemErrorMap().get((error as NodeJS.ErrnoException).errno ?? 0) ?? [];
    throw new BadValue(`cannot read this ${kind}: ${reason}`);
  }
  if (!bytes) throw new BadValue(`is over ${LARGEST_MIB} MiB; is it the right file?`);
  try {
    return new TextDecoder('utf-8', { fatal: true }).decode(bytes);
  } catch {
    throw new BadValue('is not UTF-8 text; save it as UTF-8');
  }
}

/**
 * Changes `config` in place, before the schema checks it: `key` gets the text of `key_file`, and the two paths under
 * `tls` give way to their files' text. A relative path starts at `folder`.
 */
export function readNamedFiles(config: unknown, folder: string) {
  const problems: Problem[] = [];
  const keysFromFiles = new Set<string>();

  function read(name: unknown, path: KeyPath, check: (text: string) => unknown): string | undefined {
    // The schema reports a path that is missing or is not text.
    if (typeof name !== 'string' || name.trim() === '') return undefined;
    try {
      const text = readText(resolve(folder, name.trim()), 'file').trim();
      if (text === '') throw new BadValue('the file is empty');
      check(text);
      return text;
    } catch (error) {
      if (!(error instanceof BadValue)) throw error;
      problems.push({ path, message: error.message });
      return undefined;
    }
  }

  const { tls, upstreams, clients } = isMapping(config) ? config : {};
  for (const [list, items] of Object.entries({ upstreams, clients })) {
    for (const [index, item] of (Array.isArray(items) ? (items as unknown[]) : []).entries()) {
      if (!isMapping(item) || item.key_file === undefined) continue;
      const path = [list, index, 'key_file'];
      keysFromFiles.add([list, index, 'key'].join());
      if (item.key === undefined) item.key = read(item.key_file, path, checkOneLine);
      else problems.push({ path, message: 'takes the place of key; remove one of them' });
    }
  }
  if (isMapping(tls)) {
    const cert = read(tls.cert, ['tls', 'cert'], checkChain);
    const key = read(tls.key, ['tls', 'key'], (text) => checkPrivateKey(text, cert));
    if (cert && key) Object.assign(tls, { cert, key });
  }

  /** A mistake in a key that came from a file is reported at `key_file`. */
  const relocate = ({ path, message }: Problem): Problem => ({
    path: keysFromFiles.has(path.join()) ? [...path.slice(0, -1), 'key_file'] : path,
    message,
  });
  return { problems, relocate };
}

function checkOneLine(text: string): void {
  if (/[\r\n]/.test(text)) throw new BadValue('the file has several lines; it must hold the key alone');
  if (/^[A-Z][A-Z\d_]*_(KEY|TOKEN|SECRET)=[^=]/.test(text)) {
    throw new BadValue('the file sets a variable; it must hold the key alone, with no NAME= before it');
  }
}

function checkChain(cert: string): void {
  try {
    createSecureContext({ cert });
  } catch (error) {
    throw new BadValue(`the file holds no usable certificate in PEM form (${(error as { reason?: string }).reason})`);
  }
}

function checkPrivateKey(text: string, cert: string | undefined): void {
  let key;
  try {
    key = createPrivateKey(text);
  } catch {
    throw new BadValue('the file holds no private key in PEM form, or one that needs a passphrase');
  }
  // A secure context would take a key of another type than the certificate's, and then fail every handshake.
  if (cert === undefined || new X509Certificate(cert).checkPrivateKey(key)) return;
  throw new BadValue('is not the key of the first certificate in tls.cert; replace both files together');
}
