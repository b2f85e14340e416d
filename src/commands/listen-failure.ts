import { formatAddress } from '../config/addresses.ts';
import type { Settings } from '../core/settings.ts';

const REASONS: Record<string, string> = {
  EADDRINUSE: 'the port is in use',
  EACCES: 'this user may not open that port',
  EADDRNOTAVAIL: 'this machine has no such address',
  EAFNOSUPPORT: 'this machine has no such address',
  ENOTFOUND: 'the host name is unknown',
  EAI_AGAIN: 'the host name could not be looked up',
};

const NOT_SHARED = 'the port is in use by another user, or by a process that was started without reuse_port';

/** One line for an error that came from opening a listener; nothing for any other error. */
export function explainListenFailure(error: unknown, { listen, admin, reusePort }: Settings): string | undefined {
  if (!(error instanceof Error)) return undefined;
  const { code = '', syscall = '', port, address, hostname }: NodeJS.ErrnoException & Partial<Where> = error;
  if (!['listen', 'bind', 'getaddrinfo'].includes(syscall)) return undefined;

  // Node names the port of a failed bind, but only the host of a failed look-up or of port 0.
  const isAdmin = port && admin?.port !== listen.port ? port === admin?.port : (hostname ?? address) !== listen.host;
  if (code === 'ENOTSUP' && reusePort) return 'reuse_port: this system cannot share a port; remove the setting';
  const reason = code === 'EADDRINUSE' && reusePort ? NOT_SHARED : (REASONS[code] ?? code);
  return admin && isAdmin
    ? `cannot open the admin listener on ${formatAddress(admin)}: ${reason}; choose another with --admin HOST:PORT, or --admin off`
    : `cannot listen on ${formatAddress(listen)}: ${reason}; choose another with --listen HOST:PORT`;
}

interface Where {
  port: number;
  address: string;
  hostname: string;
}
