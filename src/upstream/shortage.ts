// Tells our own lack of descriptors, memory or local ports from an upstream's fault.
import { closeSync, openSync } from 'node:fs';
import { devNull } from 'node:os';

const SHORTAGES = new Set([
  'EMFILE',
  'ENFILE',
  'EBUSY',
  'ENOMEM',
  'EAI_MEMORY',
  'ENOBUFS',
  'EADDRNOTAVAIL',
  'EADDRINUSE',
]);
/** At the limit descriptors come and go, so one may be free again by the time that a look-up has failed. */
const SHORTAGE_LASTS = 2000;

let lackedDescriptorAt = -Infinity;

export function isOurShortage(error: NodeJS.ErrnoException): boolean {
  // A host with several addresses gives an error for each, and this machine may simply have no IPv6.
  if (error instanceof AggregateError) return error.errors.every(isOurShortage);
  const { code = '', syscall } = error;
  if (isAboutDescriptors(code) || (syscall === 'getaddrinfo' && lacksDescriptor())) {
    lackedDescriptorAt = performance.now();
  }
  // A resolver that can open no file or socket says that the name does not exist.
  return SHORTAGES.has(code) || (syscall === 'getaddrinfo' && performance.now() - lackedDescriptorAt < SHORTAGE_LASTS);
}

function lacksDescriptor(): boolean {
  try {
    closeSync(openSync(devNull, 'r'));
    return false;
  } catch (error) {
    return isAboutDescriptors((error as NodeJS.ErrnoException).code);
  }
}

function isAboutDescriptors(code: string | undefined): boolean {
  return code === 'EMFILE' || code === 'ENFILE';
}
