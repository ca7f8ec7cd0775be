// The address holds the whole selection, so that it can be sent on and Back returns to the last.

export const address = (parts) => `#${new URLSearchParams(parts)}`.replaceAll("%2F", "/");
export const addressOf = (item) => address({ [item.kind]: item.key });
export const currentAddress = () => Object.fromEntries(new URLSearchParams(location.hash.slice(1)));

/** For what is typed or sorted, which Back should not step through. */
export function amendAddress(parts) {
  history.replaceState(history.state, "", address({ ...currentAddress(), ...parts }));
}
